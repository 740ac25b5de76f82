"""What jobs raise, and what is raised at them."""

from __future__ import annotations

from datetime import timedelta
from typing import TYPE_CHECKING

from django_jobs.utils.durations import seconds
from django_jobs.utils.keywords import suggests_keywords

if TYPE_CHECKING:
    from django_jobs.models import Job


class Snooze(Exception):
    """Raise in a job to run it again later, without using an attempt."""

    @suggests_keywords
    def __init__(self, after: float | timedelta) -> None:
        super().__init__(after)
        self.after = seconds(after, "Snooze(after)")


class Retry(Exception):
    """Raise in a job to use an attempt and try again, after this long or the usual backoff.

    Raised `from` another error, it is that error that the job shows.
    """

    @suggests_keywords
    def __init__(self, after: float | timedelta | None = None) -> None:
        super().__init__(*(() if after is None else (after,)))
        self.after = None if after is None else seconds(after, "Retry(after)")

    def __str__(self) -> str:
        return "The job asked for another attempt."


class Fail(Exception):
    """Raise in a job to fail it now, whatever attempts it has left."""

    # Which of a workflow's steps raised it, if one did.
    step_key = ""

    def __init__(self, reason: str = "") -> None:
        super().__init__(reason)


class Stopped(BaseException):
    """Raised inside a job that timed out, was cancelled, or must give way to a shutdown.

    It is no `Exception`, so that a job's `except Exception` does not swallow it.
    """


class Suspended(BaseException):
    """Raised inside a workflow that has to wait, to free its worker. Let it pass.

    It is no `Exception`, so that a job's `except Exception` does not swallow it.
    """


class JobFailed(Fail):
    """A job whose result was asked for has failed or was cancelled. `job` is that job."""

    def __init__(self, job: Job) -> None:
        Exception.__init__(self, job)
        self.job = job

    def __str__(self) -> str:
        verb = "failed" if self.job.state == "failed" else "was cancelled"
        return f"{self.job} {verb}: {self.job.last_error}".removesuffix(": ")


class WaitTimeoutError(TimeoutError, Fail):
    """No signal came in time. Another attempt would get the same answer, hence `Fail`."""


class PayloadError(TypeError, ValueError):
    """A value cannot be stored, or what is stored cannot be read."""


class ResultPayloadError(PayloadError, Fail):
    """A job is done, but its result could not be stored. Asking again would not change that."""


class UnknownJobError(LookupError):
    """No worker could find a job of this name."""


class MissingRecordError(LookupError):
    """A record that was passed to a job has been deleted."""
