"""Deleting jobs only if they have ended."""

from __future__ import annotations

from django_jobs.models import Job
from django_jobs.models.job import ENDED, JobQuerySet
from django_jobs.store import controls, rows
from django_jobs.store.connection import write_transaction


def flush(jobs: JobQuerySet) -> int:
    count = 0
    for ids in rows.ids_of(jobs):
        with write_transaction():
            # Someone may have retried one since the ids were read.
            ended = [row.id for row in rows.lock_with_batches(ids, wait=True) if row.state in ENDED]
            count += controls.delete(Job.objects.filter(pk__in=ended))
    return count
