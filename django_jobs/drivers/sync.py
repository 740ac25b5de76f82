"""The sync driver, for development: the caller runs its jobs right after the commit."""

import time
from contextvars import ContextVar

from django.db.models import Q

from django_jobs import drivers
from django_jobs.api import conf
from django_jobs.db import clock
from django_jobs.db.connection import current, is_dedicated
from django_jobs.drivers.base import Driver
from django_jobs.engine.inline import Ran, most_runs, run_due
from django_jobs.models import Attempt, Job
from django_jobs.models.workers import INLINE

MAX_FOLLOW_UPS = 2000

_is_held_back: ContextVar[bool] = ContextVar("django_jobs.sync", default=False)


class held_back:  # noqa: N801
    """For a loop that runs jobs itself, and will come to those that they enqueue."""

    # Not a generator: `contextmanager` assigns to a passing exception, which a frozen one refuses.

    def __enter__(self) -> None:
        self._token = _is_held_back.set(True)

    def __exit__(self, *exception: object) -> None:
        _is_held_back.reset(self._token)


class SyncDriver(Driver):
    def notify(self, queue_name: str, count: int) -> None:
        # A worker's own threads run no job code. Its claimer polls for these jobs.
        if _is_held_back.get() or is_dedicated(current()):
            return
        with held_back():
            error = _run_all()
        if error:
            raise error


def _run_all() -> BaseException | None:
    """Run every job to its end, so that none is left to fail in some later caller."""
    error, most = None, most_runs(MAX_FOLLOW_UPS)
    for count, ran in enumerate(run_due(_is_sync, scheduled=True), 1):
        if ran.state == "failed" and not error and _is_new(ran):
            error = ran.error
        if count > most and _cancel_all():
            error = error or RuntimeError(
                f"Jobs kept coming, and the rest were cancelled after {count:,} runs. The last was "
                f"{ran.name}. The sync driver ignores delays, so give its queue another driver."
            )
    return error


def _is_sync(queue_name: str) -> bool:
    return conf.get().driver_of(queue_name) == "sync"


def _is_new(ran: Ran) -> bool:
    """A job that is older than this process, or that a worker began, is not its caller's."""
    started = clock.after(drivers.LOADED_AT - time.monotonic())
    is_old = Job.objects.filter(pk=ran.job_id, enqueued_at__lt=started).exists()
    return not (is_old or Attempt.objects.filter(~Q(worker_name=INLINE), job=ran.job_id).exists())


def _cancel_all() -> bool:
    waiting = Job.objects.filter(finished_at=None)
    queues = list(filter(_is_sync, waiting.values_list("queue_name", flat=True).distinct()))
    return bool(waiting.filter(queue_name__in=queues).cancel())
