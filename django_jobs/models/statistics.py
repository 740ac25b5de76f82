"""Counts and times that outlive pruned jobs."""

from django.db import models

from django_jobs.models.base import QueueModel
from django_jobs.models.fields import MomentField


class Period:
    """The values of `Statistic.period`. A stretch of time is its length in seconds."""

    # Just written by a worker, and not yet added to the rows of the other periods.
    PENDING = 0
    MINUTE = 60
    HOUR = 3600
    # Never pruned, so the counters that Prometheus reads never go down.
    ALL_TIME = -1


class Statistic(QueueModel):
    """What the jobs of one name and queue did in one period."""

    period = models.IntegerField()
    start = MomentField()
    queue_name = models.CharField(max_length=64)
    name = models.CharField(max_length=255)
    # Jobs that ended, with or without an attempt.
    done = models.BigIntegerField(default=0)
    failed = models.BigIntegerField(default=0)
    cancelled = models.BigIntegerField(default=0)
    # Attempts that failed and left their job another.
    retried = models.BigIntegerField(default=0, db_default=0)
    # How many attempts the times below cover. NULL stands for `done + failed`.
    timed = models.BigIntegerField(null=True)
    wait_total = models.FloatField(default=0)
    wait_max = models.FloatField(default=0)
    run_total = models.FloatField(default=0)
    run_max = models.FloatField(default=0)
    # Attempts by outcome, by wait and by run time. See `store.figures`.
    counts_json = models.TextField(null=True)  # noqa: DJ001

    class Meta(QueueModel.Meta):
        indexes = (models.Index(fields=["period", "start"], name="djobs_statistic"),)

    def __str__(self) -> str:
        return f"{self.name} {self.start}"


class Watermark(QueueModel):
    """A named moment: how far a maintenance task has come, or when a restart was last asked for."""

    name = models.CharField(max_length=20, primary_key=True)
    reached = MomentField()
    # Unused. It stays while processes of the previous release may write to this table.
    stragglers = models.TextField(default="")
    created_at = MomentField()

    class Meta(QueueModel.Meta):
        db_table = "django_jobs_bookmark"

    def __str__(self) -> str:
        return self.name
