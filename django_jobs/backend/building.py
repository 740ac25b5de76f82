"""Building the TaskResult that Django's interface hands out."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from datetime import datetime
from typing import Any

from django.tasks import Task, TaskResult, TaskResultStatus
from django.tasks.base import TaskError
from django.tasks.exceptions import InvalidTask, InvalidTaskBackend

from django_jobs.exceptions import Fail
from django_jobs.models import Attempt

# For an ending that no exception caused, such as a crash or a cancellation.
_NO_EXCEPTION = f"{Fail.__module__}.{Fail.__name__}"


# While task_finished is sent, its outcome is not in the table yet.
finishing: ContextVar[TaskResult[..., Any] | None] = ContextVar("finishing", default=None)


def as_enqueued(task: Task[..., Any], envelope: dict[str, Any]) -> Task[..., Any]:
    if "task" in envelope:
        # TASKS may have changed since.
        with suppress(InvalidTask, InvalidTaskBackend):
            return task.using(**envelope["task"])
    return task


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
    result.errors.extend(task_error(a.exception_path, a.traceback or a.error) for a in history)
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


def task_error(exception_path: str, traceback: str) -> TaskError:
    return TaskError(exception_class_path=exception_path or _NO_EXCEPTION, traceback=traceback)
