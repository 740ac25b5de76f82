"""What must be acted on only once: messages from other services, and the admin's forms."""

from django.db import models

from django_jobs.models.base import QueueModel
from django_jobs.models.fields import MomentField


class Receipt(QueueModel):
    """A message's receipt outlives its job, which may be gone before the message comes again."""

    message_hash = models.CharField(max_length=32, primary_key=True)
    received_at = MomentField(db_index=True)

    def __str__(self) -> str:
        return self.message_hash
