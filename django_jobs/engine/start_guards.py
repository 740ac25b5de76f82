"""A last look at a job just before its function is called.

A timer or a schedule's run can lose its point while it waits. The features that make such jobs
stand above the engine, so each registers a guard under an entry of the payload's envelope. A job
whose envelope has no such entry meets no guard.
"""

from collections.abc import Callable
from typing import Any

from django_jobs.engine.running_job import RunningJob

# Runs inside the job's contexts, and returns the positional arguments to call the job with.
type Guard = Callable[[RunningJob, list[Any]], list[Any]]

_by_entry: dict[str, Guard] = {}


class Obsolete(BaseException):
    """Raised by a guard to cancel the job without calling it. Error trackers pass over it."""

    def __init__(self, cause: str, message: str) -> None:
        super().__init__(message)
        self.cause = cause


def register(entry: str, guard: Guard) -> None:
    _by_entry[entry] = guard


def apply(job: RunningJob, args: list[Any]) -> list[Any]:
    for entry in job.envelope:
        if guard := _by_entry.get(entry):
            args = guard(job, args)
    return args
