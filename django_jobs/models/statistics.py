"""Counts and times that outlive pruned jobs."""

from __future__ import annotations

from django.db import models

from django_jobs.models.base import QueueModel
from django_jobs.models.fields import MomentField


class Statistic(QueueModel):
    """The jobs of one name and queue that ended in one minute or one hour."""

    period = models.IntegerField()  # In seconds: 60 or 3600.
    start = MomentField()
    queue_name = models.CharField(max_length=64)
    name = models.CharField(max_length=255)
    done = models.BigIntegerField(default=0)
    failed = models.BigIntegerField(default=0)
    cancelled = models.BigIntegerField(default=0)
    # Over the done and the failed jobs, in seconds.
    wait_total = models.FloatField(default=0)
    wait_max = models.FloatField(default=0)
    run_total = models.FloatField(default=0)
    run_max = models.FloatField(default=0)

    class Meta(QueueModel.Meta):
        indexes = (models.Index(fields=["period", "start"], name="djobs_statistic"),)

    def __str__(self) -> str:
        return f"{self.name} {self.start}"


class Watermark(QueueModel):
    """How far a maintenance task has come through the jobs, in the order in which they ended."""

    name = models.CharField(max_length=20, primary_key=True)
    reached = MomentField()
    # The ids of the jobs that were running as it passed, separated by spaces.
    stragglers = models.TextField(default="")
    created_at = MomentField()

    class Meta(QueueModel.Meta):
        db_table = "django_jobs_bookmark"

    def __str__(self) -> str:
        return self.name
