"""Moments at which admission must look again."""

from __future__ import annotations

from django.db import models

from django_jobs.models.base import QueueModel
from django_jobs.models.fields import MomentField, SparseIndex


class Timer(QueueModel):
    """Asks the gate to look at a key, a limit or a stopped batch again.

    Timers are only inserted and deleted, and outlive the jobs that they are about.
    """

    gate_hash = models.CharField(max_length=32)
    due_at = MomentField(null=True)
    # Until it is due, this many starts count against its limit's rate.
    starts = models.IntegerField(default=0)
    # The job that keeps a `once_per` key shut until then, or where a stopped batch has got to.
    job_id = models.BigIntegerField(null=True)

    class Meta(QueueModel.Meta):
        db_table = "django_jobs_gatetimer"
        indexes = (
            SparseIndex(fields=["due_at"], name="djobs_timer_due"),
            models.Index(fields=["gate_hash", "due_at"], name="djobs_timer_gate"),
        )

    def __str__(self) -> str:
        return f"{self.gate_hash} {self.due_at}"
