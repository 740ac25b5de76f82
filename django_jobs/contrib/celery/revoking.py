"""`revoke()`: cancelling a task's job, and remembering its id in case it is yet to be sent."""

from __future__ import annotations

from collections.abc import Iterable

from celery import states

from django_jobs.alerts import leases
from django_jobs.contrib.celery import apps, endings
from django_jobs.contrib.celery.messages import task_hash
from django_jobs.db import clock
from django_jobs.db.connection import chunks
from django_jobs.models import Job, Lease

# As long as Celery's own workers remember.
REMEMBER_FOR = 3 * 3600


def revoke(task_ids: Iterable[str], terminate: bool) -> None:
    """A task that is running goes on, unless it is to be terminated."""
    for chunk in chunks(map(str, task_ids)):
        leases.renew(map(_key, chunk), REMEMBER_FOR)
        jobs = Job.objects.filter(record_hash__in=map(task_hash, chunk))
        (jobs if terminate else jobs.exclude(state="running")).cancel()
        # Whoever waits for a result must hear of it now, even if no worker is running.
        spared = set(jobs.exclude(state="cancelled").values_list("record_hash", flat=True))
        for app in filter(endings.keeps_results, apps.ours()):
            for task_id in chunk:
                is_stopped = terminate or task_hash(task_id) not in spared
                if is_stopped and app.backend.get_state(task_id) not in states.READY_STATES:
                    app.backend.mark_as_revoked(task_id, "revoked")


def is_revoked(task_id: str) -> bool:
    return Lease.objects.filter(key=_key(task_id), until__gt=clock.now()).exists()


def _key(task_id: str) -> str:
    return f"revoked:{task_hash(task_id)}"
