"""What a workflow remembers between its runs: its steps, and the signals it has yet to take."""

# ruff: noqa: DJ001

from django.db import models
from django.utils.translation import gettext_lazy as _

from django_jobs.models.base import QueueModel
from django_jobs.models.fields import MomentField
from django_jobs.models.job import LOOSE, Job


class Step(QueueModel):
    """One thing that a job has done or waits for, with the answer that later runs get."""

    class Kind:
        STEP = "step"
        SLEEP = "sleep"
        SIGNAL = "signal"
        CALL = "call"
        GATHER = "gather"
        EACH = "each"
        # The answer of a child whose own row was deleted before its parent's.
        DELETED_CHILD = "deleted"

    class State:
        DONE = "done"
        # The job goes on when any of its waiting steps is over.
        WAITING = "waiting"
        # Unfinished, and not waited for: an `each` part way, or a wait that a deploy removed.
        OPEN = "open"
        # A wait timed out, or a child did not succeed.
        FAILED = "failed"
        # That failure also failed the job, so retrying the job takes this step again.
        UNCAUGHT = "uncaught"

    job = models.ForeignKey(Job, related_name="steps", **LOOSE)
    name = models.CharField(_("name"), max_length=255)
    name_hash = models.CharField(max_length=32)
    kind = models.CharField(max_length=8, default="step", db_default="step")
    state = models.CharField(max_length=8, default="done", db_default="done")
    result_json = models.TextField()
    started_at = MomentField(_("started at"), null=True)
    finished_at = MomentField(_("finished at"), null=True)
    # When a sleep ends, or a wait for a signal times out.
    due_at = MomentField(null=True)
    signal_hash = models.CharField(max_length=32, null=True)
    # The batch that holds the children of a `call` or a `gather`.
    batch_id = models.BigIntegerField(null=True)

    class Meta(QueueModel.Meta):
        ordering = ("id",)
        constraints = (models.UniqueConstraint(fields=["job", "name_hash"], name="djobs_step"),)

    def __str__(self) -> str:
        return self.name


class Signal(QueueModel):
    """A signal on its way. The `wait_for` that takes it moves its data into a step."""

    job = models.ForeignKey(Job, related_name="signals", **LOOSE)
    name = models.CharField(_("name"), max_length=255)
    name_hash = models.CharField(max_length=32)
    data_json = models.TextField()
    sent_at = MomentField(_("sent at"))

    class Meta(QueueModel.Meta):
        ordering = ("id",)
        # A job's oldest signal of a name.
        indexes = (models.Index(fields=["job", "name_hash", "id"], name="djobs_signal"),)

    def __str__(self) -> str:
        return self.name
