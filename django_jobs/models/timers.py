"""Moments at which promotion must look at a key, a limit, a batch or a workflow again.

These rows are the engine's own. The timer of an `At` is a scheduled job: see `events/timers.py`.
"""

from django.db import models

from django_jobs.models.base import QueueModel
from django_jobs.models.fields import MomentField, SparseIndex


class Timer(QueueModel):
    """Timers are only inserted and deleted, so no writer ever waits for another's row."""

    class Kind:
        # A key or a limit may have become free.
        WAKE = "wake"
        # Until it is due, `starts` count against the limit's rate.
        RATE = "rate"
        # Until it is due, the job `job_id` keeps a `once_per` key shut.
        ONCE_PER = "once_per"
        # Until it is due, nothing starts under the limit.
        HOLD = "hold"
        # Until it is due, the limit's room is kept for its more urgent candidates in any queue.
        HEAD_START = "ahead"
        # A stopped batch still has members to cancel, from the id `job_id` on.
        BATCH = "batch"
        # The workflow `job_id` may be able to go on, or has ended and left children to cancel.
        WORKFLOW = "workflow"
        # One row that is never due. Whoever has locked it runs admission.
        LOCK = "lock"

    kind = models.CharField(max_length=8, default="wake", db_default="wake")
    # The hash of a key or a limit, or the id of a batch. Empty for a workflow.
    subject = models.CharField(max_length=32, db_column="gate_hash")
    due_at = MomentField(null=True)
    starts = models.IntegerField(default=0)
    job_id = models.BigIntegerField(null=True)

    class Meta(QueueModel.Meta):
        db_table = "django_jobs_gatetimer"
        indexes = (
            # Finding what is due.
            SparseIndex(fields=["due_at"], name="djobs_timer_due"),
            # Finding the timers of one key or limit.
            models.Index(fields=["subject", "due_at"], name="djobs_timer_gate"),
        )

    def __str__(self) -> str:
        return f"{self.kind} {self.subject} {self.due_at}"
