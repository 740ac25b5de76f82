"""A batch: jobs that run side by side and are counted together."""

from typing import Any, ClassVar

from django.db import models
from django.utils.translation import gettext_lazy as _

from django_jobs.models.base import QueueModel, QueueQuerySet
from django_jobs.models.fields import MomentField, SparseIndex
from django_jobs.models.job import Job
from django_jobs.models.job_queryset import JobQuerySet, controls


class BatchQuerySet(QueueQuerySet["Batch"]):
    def delete(self) -> tuple[int, dict[str, int]]:
        """Delete the batches with their jobs, and enqueue none of their callbacks."""
        counts: dict[str, int] = controls().delete_batches(self)
        return sum(counts.values()), counts

    delete.alters_data = delete.queryset_only = True  # type: ignore[attr-defined]


BatchManager = models.Manager.from_queryset(BatchQuerySet)


class Batch(QueueModel):
    name = models.CharField(_("name"), max_length=255, default="")
    allow_failures = models.BooleanField(_("allow failures"), default=False)
    total = models.IntegerField(_("total"), default=0)
    done = models.IntegerField(_("done"), default=0)
    failed = models.IntegerField(_("failed"), default=0)
    cancelled = models.IntegerField(_("cancelled"), default=0)
    # It has met a failure that it does not allow, and no member has been retried since.
    is_stopped = models.BooleanField(default=False)
    # `cancel()` was called, and no member has been retried since.
    is_cancelled = models.BooleanField(default=False, db_default=False)
    # The callbacks that have not been enqueued yet.
    callbacks_json = models.TextField(default="{}")
    # The workflow whose children these are, if `call` or `gather` made the batch.
    parent_id = models.BigIntegerField(null=True)
    created_at = MomentField(_("created at"))
    finished_at = MomentField(_("finished at"), null=True)

    objects: ClassVar[BatchManager[Batch]] = BatchManager()

    class Meta(QueueModel.Meta):
        verbose_name = _("batch")
        verbose_name_plural = _("batches")
        default_permissions = ("view",)
        indexes = (
            # Pruning.
            SparseIndex(fields=["finished_at"], name="djobs_batch_finished"),
            # A workflow's children.
            SparseIndex(fields=["parent_id"], name="djobs_batch_parent"),
        )

    def __str__(self) -> str:
        return f"{self.name or _('batch')} #{self.pk}"

    def delete(self, *args: Any, **kwargs: Any) -> tuple[int, dict[str, int]]:
        return Batch.objects.filter(pk=self.pk).delete()

    @property
    def pending(self) -> int:
        return self.total - self.done - self.failed - self.cancelled

    @property
    def members(self) -> JobQuerySet:
        """Its jobs without its callbacks."""
        return Job.objects.filter(batch=self).exclude(is_current=False, chain_id=None)

    def count_deleted(self) -> tuple[int, int]:
        """How many of its failed and of its cancelled members have been deleted."""
        if not (self.failed or self.cancelled):
            return 0, 0
        current = Job.objects.filter(batch=self, is_current=True)
        return (
            max(self.failed - current.filter(state="failed").count(), 0),
            max(self.cancelled - current.filter(state="cancelled").count(), 0),
        )

    def cancel(self) -> int:
        """Cancel the members that have not ended, and return how many jobs that was."""
        count = int(controls().cancel_batch(self))
        self.refresh_from_db()
        return count

    def retry(self) -> int:
        """Retry the failed and cancelled members, and return how many jobs that was.

        Those that have been deleted no longer count, so the batch can finish without them.
        """
        count = int(controls().retry_batch(self))
        self.refresh_from_db()
        return count

    delete.alters_data = retry.alters_data = cancel.alters_data = True  # type: ignore[attr-defined]
