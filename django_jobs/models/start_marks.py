"""The proof of which reserved jobs may have started. See `store/reservations.py`."""

from django.db import models

from django_jobs.models.base import QueueModel


class StartMark(QueueModel):
    """Lets these jobs start under this claim. It is needed until no job has the claim any more."""

    claim = models.BigIntegerField(db_index=True)
    # Separated by commas.
    job_ids = models.TextField()

    def __str__(self) -> str:
        return self.job_ids
