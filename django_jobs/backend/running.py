"""One attempt at a task, with Django's context and signals."""

from __future__ import annotations

import logging
import os
import socket
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any, cast

from asgiref.sync import sync_to_async
from django.db import transaction
from django.dispatch import Signal
from django.tasks import TaskContext, TaskResult, TaskResultStatus
from django.tasks.signals import task_finished, task_started
from django.utils.json import normalize_json

from django_jobs.api import current_job
from django_jobs.backend.building import (
    add_attempts,
    as_enqueued,
    finishing,
    ready,
    task_error,
    update,
)
from django_jobs.backend.listeners import is_heard
from django_jobs.db import clock
from django_jobs.engine import errors
from django_jobs.engine.running_job import RunningJob
from django_jobs.exceptions import Snooze
from django_jobs.models import Attempt
from django_jobs.models.base import alias
from django_jobs.models.fields import to_project
from django_jobs.models.workers import INLINE
from django_jobs.serialization import payload
from django_jobs.store.outcomes import Kind, Outcome

if TYPE_CHECKING:
    from django_jobs.backend.tasks import TaskDefinition


def _leave_errors_to_us(record: logging.LogRecord) -> bool:
    """At ERROR, Django's line would be a second mail to the admins, with secrets unmasked."""
    if finishing.get() and record.levelno >= logging.ERROR:
        record.levelno, record.levelname, record.exc_info = logging.WARNING, "WARNING", None
    return True


logging.getLogger("django.tasks").addFilter(_leave_errors_to_us)


@cache
def _supervisor_name() -> str:
    return f"{socket.gethostname()}:{os.getppid()}"


class Run:
    def __init__(self, definition: TaskDefinition) -> None:
        self.definition, self.function = definition, definition.task.func
        self.job = cast(RunningJob, current_job.running.get())

    def call(self, args: Any, kwargs: Any) -> Any:
        first = self._start()
        try:
            return self._succeed(self.function(*first, *args, **kwargs))
        except BaseException as error:
            self._fail(error)
            raise

    async def acall(self, args: Any, kwargs: Any) -> Any:
        first = await sync_to_async(self._start)()
        try:
            return await sync_to_async(self._succeed)(await self.function(*first, *args, **kwargs))
        except BaseException as error:
            await sync_to_async(self._fail)(error)
            raise

    def _start(self) -> list[TaskContext[..., Any]]:
        """Returns what the function takes before its arguments."""
        job = self.job
        self.started_at = clock.now()
        self.history = list(Attempt.objects.filter(job=job.id)) if job.attempt > 1 else []
        if is_heard(task_started):
            self._send(task_started)
        return [TaskContext(task_result=self.result)] if self.definition.task.takes_context else []

    @cached_property
    def result(self) -> TaskResult[..., Any]:
        job = self.job
        task = as_enqueued(self.definition.task, job.envelope)
        enqueued_at = to_project(clock.read(job.claimed.enqueued_at))
        # Read anew, since the task may have changed its own arguments by now.
        args, kwargs, _ = payload.decode(job.claimed.payload)
        result = ready(task, job.claimed.id, enqueued_at, args, kwargs)
        worker = INLINE if type(job) is RunningJob else _supervisor_name()
        add_attempts(result, self.history, job.attempt, to_project(self.started_at), worker)
        return update(result, status=TaskResultStatus.RUNNING)

    def _send(self, signal: Signal) -> None:
        # A receiver that raises must not fail or repeat work that is done.
        signal.send_robust(type(self.result.task.get_backend()), task_result=self.result)

    def _succeed(self, value: Any) -> Any:
        try:
            value = normalize_json(value)
        except (TypeError, ValueError) as error:
            # Django's backends report this very error, and a retry would repeat finished work.
            message = f"The task ran, but what it returned is not JSON. {error}"
            self.job.stop_reason = Outcome(Kind.FATAL, "Result is not JSON", message)
            error.add_note("The task ran, but what it returned is not JSON.")
            raise
        # A task that has seen its result may have kept it.
        if not (is_heard(task_finished) or self.definition.task.takes_context):
            return value
        finish = partial(self._finish, TaskResultStatus.SUCCESSFUL, value)
        if self.job.atomic:
            transaction.on_commit(finish, alias())
        else:
            finish()
        return value

    def _fail(self, error: BaseException) -> None:
        if self._is_last(error):
            failed = errors.describe(errors.shown(error), self.job.redactor)
            self.result.errors.append(task_error(failed.exception_path, failed.traceback))
            self._finish(TaskResultStatus.FAILED, None)

    def _is_last(self, error: BaseException) -> bool:
        job = self.job
        if not job.stop_reason:
            if job.is_suspended or isinstance(error, Snooze):
                return False
            is_fatal = not self.definition.options.retries(error)
        elif job.stop_reason.kind is Kind.INTERRUPTED:
            return job.max_attempts == 1
        else:
            is_fatal = job.stop_reason.kind is Kind.FATAL
        return is_fatal or job.attempt >= job.max_attempts

    def _finish(self, status: TaskResultStatus, value: Any) -> None:
        now = to_project(clock.now())
        update(self.result, status=status, finished_at=now, _return_value=value)
        token = finishing.set(self.result)
        try:
            self._send(task_finished)
        finally:
            finishing.reset(token)
