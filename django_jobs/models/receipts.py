"""The messages from other services that have become jobs."""

from __future__ import annotations

from django.db import models

from django_jobs.models.base import QueueModel
from django_jobs.models.fields import MomentField


class Receipt(QueueModel):
    """It outlives its job, which may be pruned or deleted before the message comes again."""

    message_hash = models.CharField(max_length=32, primary_key=True)
    received_at = MomentField(db_index=True)

    def __str__(self) -> str:
        return self.message_hash
