"""Alerts, from when they are due until after they are sent."""

from django.db import models

from django_jobs.models.base import QueueModel
from django_jobs.models.fields import MomentField


class Alert(QueueModel):
    """Inserted in the transaction that fails a job, so that no crash can lose it.

    One without a job tells of a problem that lasts, such as a late schedule.
    """

    job_id = models.BigIntegerField(null=True)
    name = models.CharField(max_length=255)
    cause = models.CharField(max_length=255)
    error = models.CharField(max_length=1000)
    attempts = models.IntegerField(default=0)
    created_at = MomentField()
    sent_at = MomentField(null=True)
    signalled_at = MomentField(null=True)

    class Meta(QueueModel.Meta):
        indexes = (
            # What is still to be mailed, and pruning.
            models.Index(fields=["sent_at", "id"], name="djobs_alert_sent"),
            # What is still to be signalled.
            models.Index(fields=["signalled_at", "id"], name="djobs_alert_signalled"),
        )

    def __str__(self) -> str:
        return f"{self.name}: {self.cause}"


class Lease(QueueModel):
    """A key that is taken until some time. See `alerts/leases.py`.

    It says who delivers alerts now, what was mailed lately, or which Celery task id is revoked.
    """

    key = models.CharField(max_length=64, primary_key=True)
    until = MomentField()

    class Meta(QueueModel.Meta):
        db_table = "django_jobs_alerthold"

    def __str__(self) -> str:
        return self.key
