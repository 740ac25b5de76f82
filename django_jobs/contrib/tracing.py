"""What the Sentry and OpenTelemetry integrations have in common."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from django_jobs.api import current_job
from django_jobs.api.middleware import Failure
from django_jobs.api.new_jobs import NewJob
from django_jobs.engine.running_job import RunningJob
from django_jobs.store.outcomes import Kind, Outcome

logger = logging.getLogger("django_jobs")

SYSTEM = "django_jobs"

_is_untraced = ContextVar("django_jobs.is_untraced", default=False)


class Integration:
    """A middleware whose own errors, as with an SDK that has changed, never reach a job."""

    _has_complained = False

    def is_set_up(self) -> bool:
        raise NotImplementedError

    def inject(self, call: NewJob, has_caller: bool) -> None:
        """Put trace headers in the call's meta.

        Unless it `has_caller`, the current trace is that of whoever happens to store the job, and
        the headers must come from the job's origin.
        """
        raise NotImplementedError

    def attempt(self, job: RunningJob) -> AbstractContextManager[None]:
        """Trace an attempt. It is not shown the job's exception, and reads `error_of` instead."""
        raise NotImplementedError

    def unsampled(self) -> AbstractContextManager[None]:
        """A parent span that is not recorded, and so neither are its children."""
        raise NotImplementedError

    def on_enqueue(self, call: NewJob) -> None:
        with self._contained():
            self.inject(call, has_caller=not (call.is_unattended or _is_untraced.get()))

    def around(self, job: RunningJob) -> AbstractContextManager[None]:
        return self._inside(self.attempt(job))

    @contextmanager
    def untraced(self) -> Iterator[None]:
        token = _is_untraced.set(True)
        try:
            with self._inside(self.unsampled()):
                yield
        finally:
            _is_untraced.reset(token)

    @contextmanager
    def _inside(self, manager: AbstractContextManager[None]) -> Iterator[None]:
        stack = ExitStack()
        with self._contained():
            stack.enter_context(manager)
        try:
            yield
        finally:
            with self._contained():
                stack.close()

    @contextmanager
    def _contained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._has_complained:
                self._has_complained = True
                logger.warning("Jobs may be missing from %s: %r", type(self).__name__, error)


def headers_in(meta: dict[str, Any], key: str) -> dict[str, str]:
    """The trace headers that an integration keeps in a job's meta, whatever else was put there."""
    headers = meta.get(key)
    if not isinstance(headers, dict):
        return {}
    return {name: value for name, value in headers.items() if isinstance(value, str)}


def attributes(name: str, queue_name: str) -> dict[str, Any]:
    """By OpenTelemetry's conventions for messaging, which Sentry follows too."""
    return {
        "messaging.system": SYSTEM,
        "messaging.destination.name": queue_name,
        "django_jobs.job.name": name,
    }


def attempt_attributes(name: str, queue_name: str, job_id: int, attempt: int) -> dict[str, Any]:
    return attributes(name, queue_name) | {
        "messaging.message.id": str(job_id),
        "messaging.message.retry.count": max(attempt - 1, 0),
    }


def error_of(job: RunningJob) -> Outcome | None:
    """How the attempt failed. A snooze, a wait, a cancellation or a shutdown is no failure."""
    outcome = job.outcome
    return outcome if outcome and outcome.kind in (Kind.ERROR, Kind.FATAL) else None


def is_in_attempt(failure: Failure) -> bool:
    """Whether `on_error` was called inside the integration's `around` for this very job."""
    job = current_job.running.get()
    return job is not None and job.id == failure.job_id and failure.exception is not None
