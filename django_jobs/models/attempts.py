"""A job's history."""

from django.db import models
from django.utils.translation import gettext_lazy as _

from django_jobs.models.base import QueueModel
from django_jobs.models.fields import MomentField
from django_jobs.models.job import Job


class Attempt(QueueModel):
    """An attempt that failed."""

    job = models.ForeignKey(
        Job, related_name="history", on_delete=models.DO_NOTHING, db_constraint=False
    )
    number = models.IntegerField(_("attempt"))
    worker_name = models.CharField(_("worker"), max_length=255)
    started_at = MomentField(_("started at"))
    finished_at = MomentField(_("finished at"))
    exception_path = models.CharField(max_length=255)
    error = models.CharField(_("error"), max_length=1000)
    traceback = models.TextField(_("traceback"))

    class Meta(QueueModel.Meta):
        ordering = ("id",)

    def __str__(self) -> str:
        return self.error
