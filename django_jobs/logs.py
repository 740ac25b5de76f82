"""The attributes that log records about a job carry, for structured logs."""

import logging
from typing import Any

from django_jobs.api import current_job


class JobFilter(logging.Filter):
    """Adds `job_id`, `job_name`, `queue` and `attempt` to the lines that a job's code logs.

    Outside a job they are None, so that a format string may always name them.
    """

    def filter(self, record: logging.LogRecord) -> bool:
        job = current_job.running.get()
        for name, value in (about_running(job) if job else _NO_JOB).items():
            vars(record).setdefault(name, value)
        return True


def about(job_id: int | None, name: str, queue_name: str, attempt: int) -> dict[str, Any]:
    """The `extra` of every line about a job."""
    return {"job_id": job_id, "job_name": name, "queue": queue_name, "attempt": attempt}


def about_running(job: current_job.CurrentJob) -> dict[str, Any]:
    attempt = getattr(job, "attempt_number", job.attempt)
    return about(job.id, job.name, job.queue_name, attempt)


def ending(outcome: str, duration: float) -> dict[str, Any]:
    """What the line at the end of an attempt has besides. The duration is in seconds."""
    return {"outcome": outcome, "duration": round(duration, 6)}


_NO_JOB = dict.fromkeys(about(None, "", "", 0))
