"""Keeping alerts from causing alerts without end.

The project's mail backend, or a receiver of `job_failed`, may enqueue a job. While the mail server
is down that job fails too, and its alert would enqueue the next. So a job that is enqueued during
a delivery gets a mark in its trail, which it hands down to the jobs that it enqueues in turn.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from django_jobs.api import current_job
from django_jobs.models import Alert, Job
from django_jobs.serialization import payload

_MAIL, _SIGNAL = "django_jobs.alerts.mail", "django_jobs.alerts.signal"


def mailing() -> AbstractContextManager[None]:
    return _with_trail(_MAIL)


def signalling(job: Job) -> AbstractContextManager[None]:
    return _with_trail(*_marks(job.payload), _SIGNAL)


def unmailable() -> list[int]:
    """The waiting alerts of jobs that were themselves to deliver an alert's mail."""
    waiting = Alert.objects.filter(sent_at=None)
    marked = Job.objects.filter(pk__in=waiting.values("job_id"), payload__contains=_MAIL)
    job_ids = [pk for pk, text in marked.values_list("pk", "payload") if _MAIL in _marks(text)]
    return list(waiting.filter(job_id__in=job_ids).values_list("pk", flat=True))


def may_signal(job: Job) -> bool:
    """Receivers hear that a job of theirs has failed, but not of what they enqueue about that."""
    return len(_marks(job.payload)) < 2


def _marks(text: str) -> list[str]:
    trail = payload.decode_or_empty(text)[2].get("trail", ())
    return [name for name in trail if name in (_MAIL, _SIGNAL)]


@contextmanager
def _with_trail(*marks: str) -> Iterator[None]:
    token = current_job.trail.set(marks)
    try:
        yield
    finally:
        current_job.trail.reset(token)
