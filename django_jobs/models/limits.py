"""What a limit must remember beyond its jobs' own rows."""

from django.db import models

from django_jobs.models.base import QueueModel
from django_jobs.models.fields import MomentField


class LimitState(QueueModel):
    """A limit has a row only once its breaker has counted a failure, or groups have shared it."""

    limit_hash = models.CharField(max_length=32, primary_key=True)
    used_at = MomentField(db_index=True)

    # Its breaker: the failed attempts in a row, and since when they have stopped its jobs.
    failures = models.IntegerField(default=0)
    tripped_at = MomentField(null=True, db_index=True)
    name = models.CharField(max_length=255, default="")
    last_error = models.CharField(max_length=1000, default="")
    # How many probes have gone since then, which job was the last, and when the next may go.
    probes = models.IntegerField(default=0)
    probe_job_id = models.BigIntegerField(default=0)
    probe_at = MomentField(null=True)

    # Whose turn it is: the fields of a `store.fairness.Rotation`.
    last_group = models.BigIntegerField(null=True)
    horizon = models.BigIntegerField(null=True)

    def __str__(self) -> str:
        return self.name or self.limit_hash
