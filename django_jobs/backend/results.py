"""From a task to a job's row, and from the row to a TaskResult."""

from __future__ import annotations

from contextlib import nullcontext, suppress
from typing import Any

from django.db import transaction
from django.tasks import Task, TaskResult, TaskResultStatus
from django.tasks.exceptions import TaskResultDoesNotExist
from django.tasks.signals import task_enqueued
from django.utils.json import normalize_json

from django_jobs.api import conf, registry
from django_jobs.backend.building import (
    add_attempts,
    as_enqueued,
    finishing,
    ready,
    task_error,
    update,
)
from django_jobs.backend.tasks import TaskDefinition, define
from django_jobs.models import Job
from django_jobs.models.base import alias
from django_jobs.models.workers import INLINE
from django_jobs.serialization import payload

_USING = ("backend", "queue_name", "priority", "run_after")
_STATUSES = {
    "running": TaskResultStatus.RUNNING,
    "done": TaskResultStatus.SUCCESSFUL,
    "failed": TaskResultStatus.FAILED,
    "cancelled": TaskResultStatus.FAILED,
}


def enqueue(sender: type, task: Task[..., Any], args: Any, kwargs: Any) -> TaskResult[..., Any]:
    definition, args, kwargs = define(task), normalize_json(args), normalize_json(kwargs)
    using = {n: v for n in _USING if (v := getattr(task, n)) != getattr(definition.task, n)}
    call = definition.using(
        queue_name=using.get("queue_name"),
        priority=int(task.priority) if "priority" in using else None,
        run_after=task.run_after,
    ).prepare(*args, **kwargs)
    # The sync driver runs it at the commit, which must come after the signal.
    is_sync = conf.get().driver_of(call.queue_name) == "sync"
    with transaction.atomic(alias()) if is_sync else nullcontext():
        row = (call.with_envelope(task=using) if using else call).enqueue()
        result = ready(task, row.pk, row.enqueued_at, args, kwargs)
        task_enqueued.send(sender, task_result=result)
    return load(result.id) if is_sync else result


def load(result_id: str) -> TaskResult[..., Any]:
    if (result := finishing.get()) and result.id == str(result_id):
        return result
    row = None
    with suppress(ValueError):
        row = Job.objects.filter(pk=int(str(result_id))).select_related("worker").first()
    definition = registry.find(row.name) if row else None
    if not (row and isinstance(definition, TaskDefinition)):
        raise TaskResultDoesNotExist(f"There is no task result with the id {result_id!r}.")

    args, kwargs, envelope = payload.decode_or_empty(row.payload)
    result = ready(as_enqueued(definition.task, envelope), row.pk, row.enqueued_at, args, kwargs)
    history = list(row.history.all())
    # A worker's row goes when it exits.
    worker = row.worker.name if row.worker else str(row.worker_id or INLINE)
    has_last = row.state not in ("running", "done") and len(history) >= row.attempts
    add_attempts(result, history, row.attempts, row.started_at, None if has_last else worker)
    status = _STATUSES.get(row.state, TaskResultStatus.READY)
    if status == TaskResultStatus.FAILED and not (history and history[-1].error == row.last_error):
        result.errors.append(task_error("", row.last_error))
    return update(result, status=status, finished_at=row.finished_at, _return_value=row.result)
