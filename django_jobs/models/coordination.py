"""Batches, and the gate's own records."""

from __future__ import annotations

from typing import Any

from django.db import models
from django.utils.translation import gettext_lazy as _

from django_jobs.models.base import QueueModel
from django_jobs.models.fields import MomentField, SparseIndex
from django_jobs.models.job import Job, JobQuerySet


class Batch(QueueModel):
    name = models.CharField(_("name"), max_length=255, default="")
    allow_failures = models.BooleanField(_("allow failures"), default=False)
    total = models.IntegerField(_("total"), default=0)
    done = models.IntegerField(_("done"), default=0)
    failed = models.IntegerField(_("failed"), default=0)
    cancelled = models.IntegerField(_("cancelled"), default=0)
    # The callbacks that have not been enqueued yet.
    callbacks_json = models.TextField(default="{}")
    created_at = MomentField(_("created at"))
    finished_at = MomentField(_("finished at"), null=True)

    class Meta(QueueModel.Meta):
        verbose_name = _("batch")
        verbose_name_plural = _("batches")
        default_permissions = ("view",)
        # Pruning.
        indexes = (SparseIndex(fields=["finished_at"], name="djobs_batch_finished"),)

    def __str__(self) -> str:
        return f"{self.name or _('batch')} #{self.pk}"

    def delete(self, *args: Any, **kwargs: Any) -> tuple[int, dict[str, int]]:
        Batch.objects.filter(pk=self.pk).update(callbacks_json="{}")
        Job.objects.filter(batch=self).delete()
        return super().delete(*args, **kwargs)

    @property
    def pending(self) -> int:
        return self.total - self.done - self.failed - self.cancelled

    @property
    def members(self) -> JobQuerySet:
        """Its jobs without its callbacks."""
        return Job.objects.filter(batch=self).exclude(is_current=False, chain_id=None)

    def cancel(self) -> int:
        """Cancel the members that have not ended, and return how many jobs that was."""
        count = self.members.cancel()
        self.refresh_from_db()
        return count

    def retry(self) -> int:
        """Retry the failed and cancelled members, and return how many jobs that was."""
        count = self.members.retry()
        self.refresh_from_db()
        return count

    delete.alters_data = retry.alters_data = cancel.alters_data = True  # type: ignore[attr-defined]


class GateTimer(QueueModel):
    """Asks the gate to look at a key or a limit again. Timers are only inserted and deleted.

    One that names a job also counts against a rate, or keeps a `once_per` key shut, until it is
    due. It outlives that job.
    """

    gate_hash = models.CharField(max_length=32)
    due_at = MomentField(null=True)
    job_id = models.BigIntegerField(null=True)

    class Meta(QueueModel.Meta):
        indexes = (
            SparseIndex(fields=["due_at"], name="djobs_timer_due"),
            models.Index(fields=["gate_hash", "due_at"], name="djobs_timer_gate"),
        )

    def __str__(self) -> str:
        return f"{self.gate_hash} {self.due_at}"
