"""Where each schedule stands. What a schedule is stays in the code."""

from __future__ import annotations

from django.db import models
from django.utils.translation import gettext_lazy as _

from django_jobs.models.base import QueueModel
from django_jobs.models.fields import MomentField


class Schedule(QueueModel):
    name = models.CharField(_("name"), max_length=200, unique=True)
    # A digest of the timing that gave `next_run_at`. Empty until a scheduler has seen the row.
    rule = models.CharField(max_length=32, default="")
    next_run_at = MomentField(_("next run"))
    paused = models.BooleanField(_("paused"), default=False)

    last_due_at = MomentField(null=True)
    last_run_at = MomentField(_("last run"), null=True)
    last_job_id = models.BigIntegerField(null=True)
    # The oldest run that was unfinished at the last look. Later runs may have passed it.
    open_job_id = models.BigIntegerField(null=True)
    # Of the last run that is known to have ended. The last job's own row has the later word.
    outcome = models.CharField(_("outcome"), max_length=9, default="")
    error = models.CharField(_("error"), max_length=1000, default="")
    # Since the last run.
    skipped = models.IntegerField(_("skipped"), default=0)

    class Meta(QueueModel.Meta):
        verbose_name = _("schedule")
        verbose_name_plural = _("schedules")
        default_permissions = ("view",)
        permissions = (
            ("run_schedule", "Can run schedule"),
            ("pause_schedule", "Can pause and resume schedule"),
        )

    def __str__(self) -> str:
        return self.name
