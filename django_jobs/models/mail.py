"""Mail that waits to be sent."""

from django.db import models

from django_jobs.models.base import QueueModel
from django_jobs.models.job import LOOSE, Job


class MailChunk(QueueModel):
    """A piece of the message that a job is to send, from when it is enqueued until it is sent.

    In the job's payload, a message would show on its page, travel with every claim, and be too
    large for one MySQL packet.
    """

    job = models.ForeignKey(Job, related_name="+", **LOOSE)
    number = models.IntegerField()
    data = models.BinaryField()

    class Meta(QueueModel.Meta):
        constraints = (models.UniqueConstraint(fields=["job", "number"], name="djobs_mail_chunk"),)

    def __str__(self) -> str:
        return f"Chunk {self.number} of job {self.job_id}"
