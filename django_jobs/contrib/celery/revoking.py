"""`revoke()`: it cancels a task's job, and remembers the id in case the task is yet to be sent."""

from collections.abc import Iterable
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

from celery import Celery, states

from django_jobs.alerts import leases
from django_jobs.contrib.celery import apps, endings
from django_jobs.contrib.celery.messages import task_hash
from django_jobs.db import clock
from django_jobs.db.connection import chunks
from django_jobs.models import Job, Lease

# Seconds for which a revoked id is remembered, as by Celery's own workers.
REMEMBER_FOR = 3 * 3600

# Whether Celery has only just made up the id of the task that is being sent.
_is_new_id = ContextVar("django_jobs.celery.is_new_id", default=False)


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
    """Ask this of the task that is being sent."""
    if _is_new_id.get():
        return False
    return Lease.objects.filter(key=_key(task_id), until__gt=clock.now()).exists()


@cache
def notice_new_ids() -> None:
    """Nobody can have revoked a new id, so a plain `delay()` is spared the query."""
    send_task = Celery.send_task

    @wraps(send_task)
    def send(app: Any, *args: Any, **kwargs: Any) -> Any:
        token = _is_new_id.set("task_id" in kwargs and not kwargs["task_id"])
        try:
            return send_task(app, *args, **kwargs)
        finally:
            _is_new_id.reset(token)

    setattr(Celery, "send_task", send)  # noqa: B010


def _key(task_id: str) -> str:
    return f"revoked:{task_hash(task_id)}"
