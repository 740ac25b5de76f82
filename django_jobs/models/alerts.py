"""Alerts, from when they are due until after they are sent."""

from __future__ import annotations

from django.db import models

from django_jobs.models.base import QueueModel
from django_jobs.models.fields import MomentField


class Alert(QueueModel):
    """Inserted in the transaction that fails a job, so that no crash can lose it."""

    job_id = models.BigIntegerField(null=True)
    name = models.CharField(max_length=255)
    cause = models.CharField(max_length=255)
    error = models.CharField(max_length=1000)
    created_at = MomentField()
    sent_at = MomentField(null=True)

    def __str__(self) -> str:
        return f"{self.name}: {self.cause}"
