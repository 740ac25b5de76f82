"""Where each schedule stands. What a schedule is stays in the code."""

from __future__ import annotations

from django.db import models
from django.utils.translation import gettext_lazy as _

from django_jobs.models.base import QueueModel
from django_jobs.models.fields import MomentField


class Schedule(QueueModel):
    name = models.CharField(_("name"), max_length=200, unique=True)
    next_run_at = MomentField(_("next run"))
    paused = models.BooleanField(_("paused"), default=False)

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
