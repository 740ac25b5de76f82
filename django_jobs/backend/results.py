"""From a task to a job's row, and from the row to a TaskResult."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from datetime import datetime
from typing import Any

from django.db import transaction
from django.tasks import Task, TaskResult, TaskResultStatus
from django.tasks.base import TaskError
from django.tasks.exceptions import InvalidTask, InvalidTaskBackend, TaskResultDoesNotExist
from django.tasks.signals import task_enqueued
from django.utils.json import normalize_json

from django_jobs.api import conf, registry
from django_jobs.backend.tasks import TaskDefinition, define
from django_jobs.exceptions import Fail
from django_jobs.models import Attempt, Job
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
# For an ending that no exception caused, such as a crash or a cancellation.
_NO_EXCEPTION = f"{Fail.__module__}.{Fail.__name__}"

# While task_finished is sent, its outcome is not in the table yet.
finishing: ContextVar[TaskResult[..., Any] | None] = ContextVar("finishing", default=None)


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
    result = ready(as_enqueued(definition, envelope), row.pk, row.enqueued_at, args, kwargs)
    history = list(row.history.all())
    # A worker's row goes when it exits.
    worker = row.worker.name if row.worker else str(row.worker_id or INLINE)
    has_last = row.state not in ("running", "done") and len(history) >= row.attempts
    add_attempts(result, history, row.attempts, row.started_at, None if has_last else worker)
    status = _STATUSES.get(row.state, TaskResultStatus.READY)
    if status == TaskResultStatus.FAILED and not (history and history[-1].error == row.last_error):
        result.errors.append(_error("", row.last_error))
    return update(result, status=status, finished_at=row.finished_at, _return_value=row.result)


def as_enqueued(definition: TaskDefinition, envelope: dict[str, Any]) -> Task[..., Any]:
    # TASKS may have changed since.
    with suppress(KeyError, InvalidTask, InvalidTaskBackend):
        return definition.task.using(**envelope["task"])
    return definition.task


def ready(
    task: Task[..., Any], job_id: int, enqueued_at: datetime, args: Any, kwargs: Any
) -> TaskResult[..., Any]:
    return TaskResult(
        task=task,
        id=str(job_id),
        status=TaskResultStatus.READY,
        enqueued_at=enqueued_at,
        started_at=None,
        finished_at=None,
        last_attempted_at=None,
        args=args,
        kwargs=kwargs,
        backend=task.backend,
        errors=[],
        worker_ids=[],
    )


def add_attempts(
    result: TaskResult[..., Any],
    history: Sequence[Attempt],
    count: int,
    last_started_at: datetime | None,
    last_worker: str | None,
) -> None:
    """`last_worker` made the last of the `count` attempts, if the history does not have that."""
    result.errors.extend(_error(a.exception_path, a.traceback or a.error) for a in history)
    starts = [(attempt.worker_name, attempt.started_at) for attempt in history]
    if last_worker and last_started_at:
        starts.append((last_worker, last_started_at))
    # A manual retry starts the count again, and keeps the history.
    if starts := starts[-count:] if count else []:
        result.worker_ids.extend(name for name, _ in starts)
        update(result, started_at=starts[0][1], last_attempted_at=starts[-1][1])


def update(result: TaskResult[..., Any], **values: Any) -> TaskResult[..., Any]:
    for name, value in values.items():
        object.__setattr__(result, name, value)
    return result


def _error(exception_path: str, traceback: str) -> TaskError:
    return TaskError(exception_class_path=exception_path or _NO_EXCEPTION, traceback=traceback)
