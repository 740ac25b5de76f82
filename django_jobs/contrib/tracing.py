"""What the Sentry and OpenTelemetry integrations have in common."""

from __future__ import annotations

from typing import Any

from django_jobs.api import current_job
from django_jobs.api.middleware import Failure
from django_jobs.engine.running_job import RunningJob
from django_jobs.store.outcomes import Kind, Outcome

SYSTEM = "django_jobs"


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
