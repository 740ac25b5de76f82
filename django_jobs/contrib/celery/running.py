"""One attempt at a task: through Celery's tracer, and from its verdict to the job's outcome.

`self.retry()` publishes the task anew. That message is not stored as another job. It replaces the
message of the running job, whose attempt is refunded, so that one job has the whole history.
"""

import ctypes
import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import replace
from datetime import datetime
from typing import Any, NoReturn, cast

from celery import states
from celery.exceptions import Reject, SoftTimeLimitExceeded, TimeLimitExceeded
from celery.result import denied_join_result
from django.db import Error
from django.db.models import F, QuerySet
from kombu.exceptions import ContentDisallowed, DecodeError

from django_jobs.api import current_job
from django_jobs.api.calls import Call
from django_jobs.contrib.celery import endings, process
from django_jobs.contrib.celery.messages import ENTRY, Message
from django_jobs.db import clock
from django_jobs.engine import errors, reporting
from django_jobs.engine.running_job import RunningJob
from django_jobs.exceptions import Retry, Snooze
from django_jobs.models import Job
from django_jobs.serialization import payload

current: ContextVar[TaskAttempt | None] = ContextVar("django_jobs.celery", default=None)

# For a success or a retry, the tracer logs the arguments and the error with their secrets. The
# worker has lines of its own for both.
logging.getLogger("celery.app.trace").addFilter(
    lambda record: record.levelno > logging.INFO or current.get() is None
)


class TaskRetry(Retry):
    """Celery counts a task's retries itself, so this one uses none of the job's attempts."""

    is_refunded = True


def run(task: Any, args: Any, kwargs: dict[str, Any]) -> str | None:
    """The job's result is the error, if the task ended with one that it expects."""
    attempt = TaskAttempt(task, cast(RunningJob, current_job.running.get()))
    current.set(attempt)
    try:
        return attempt.run(args, kwargs)
    finally:
        current.set(None)
        # A retry that did not end this attempt, as with `throw=False`, becomes a job of its own.
        for call in () if attempt.job.stop_reason else attempt.retries:
            call.enqueue()


class TaskAttempt:
    def __init__(self, task: Any, job: RunningJob) -> None:
        self.task, self.job = task, job
        # What `self.retry()` has published.
        self.retries: list[Call] = []
        if ENTRY in job.envelope:
            self.message = Message.unpack(job.envelope[ENTRY])
        else:
            # It was enqueued by its name as any job can be, so its arguments are the real ones.
            delivery = {"delivery_info": {"exchange": "", "routing_key": job.queue_name}}
            self.message = Message(
                {"task": task.name, "id": job.idempotency_key}, delivery, "", "", b""
            )

    def is_retried_by(self, message: Message) -> bool:
        ours, theirs = self.message.headers, message.headers
        is_later = bool(theirs.get("retries", 0) > ours.get("retries", 0))
        return is_later and (theirs["id"], theirs["task"]) == (ours["id"], ours["task"])

    def run(self, args: Any, kwargs: dict[str, Any]) -> str | None:
        task, job, tracer = self.task, self.job, process.tracer(self.task)
        if job.envelope.get(endings.REPORTED):
            # It was retried by hand, and Celery has yet to hear how this run ends.
            self._update_envelope({endings.REPORTED: False})
        request = self.message.request(process.HOSTNAME, is_redelivered=job.attempt > 1)
        job.own_retries = request.get("retries") or 0
        if ENTRY in job.envelope:
            try:
                args, kwargs, embedded = self.message.decode(tracer.accept)
            except (ContentDisallowed, DecodeError) as error:
                self._report_and_fail(request, error)
            request.update(embedded, args=args, kwargs=kwargs)
        hard, soft = request.get("timelimit") or (None, None)
        if hard := hard or task.time_limit:
            if job.attempt > 1 and self._has_timed_out_for_good():
                self._report_and_fail(request, TimeLimitExceeded(hard))
            job.set_timeout(hard)
        soft = soft or task.soft_time_limit
        try:
            with denied_join_result(), soft_limit(soft) if soft else nullcontext():
                verdict = tracer.call(request["id"], args, kwargs, request).info
        except Reject as rejection:
            self._reject(request, rejection)
        if verdict is None or verdict.state == states.IGNORED:
            return None
        if verdict.state == states.REJECTED:
            self._reject(request, verdict.retval)
        if verdict.state == states.RETRY:
            if self.retries:
                self._retry(self.retries.pop(), verdict.retval)
            return None
        raised: BaseException = verdict.retval
        if not isinstance(raised, tuple(task.throws or ())):
            self._fail(raised)
        # To Celery an error in `throws` is a normal ending, of which no person is to be told.
        expected = errors.describe(raised, job.redactor).error
        reporting.log(job, logging.INFO, "raised an expected error:", expected)
        return expected

    def _has_timed_out_for_good(self) -> bool:
        """A task with `acks_late` runs again after a crash, but not after its time limit."""
        return (
            bool(self.task.acks_on_timeout) and self._row().filter(cause=endings.TIMED_OUT).exists()
        )

    def _retry(self, call: Call, retry: Any) -> NoReturn:
        # What middleware has added, such as the trace, stays with the job.
        args, kwargs, envelope = payload.decode(call.payload)
        kept = {
            n: v for n, v in self.job.envelope.items() if n not in ("expires_at", endings.REPORTED)
        }
        # A chord whose members are still running has not failed, and may ask any number of times.
        is_poll = self.task.name == "celery.chord_unlock" and not retry.exc
        counts: dict[str, Any] = {"snoozes": 0}
        if not is_poll:
            counts = {"earlier_attempts": F("earlier_attempts") + self.job.attempt, "attempts": 0}
        self._row().update(
            payload=payload.encode(args, kwargs, kept | envelope),
            queue_name=call.queue_name,
            priority_rank=call.priority_rank,
            **counts,
            was_started=True,
        )
        due = call.run_after if isinstance(call.run_after, datetime) else clock.now()
        delay, error = max((due - clock.now()).total_seconds(), 0), retry.exc or retry
        if is_poll:
            raise Snooze(delay)
        raise TaskRetry(delay) from (error if isinstance(error, BaseException) else None)

    def _reject(self, request: dict[str, Any], rejection: Any) -> NoReturn:
        if rejection.requeue:
            raise Snooze(0)
        self._report_and_fail(request, rejection)

    def _report_and_fail(self, request: dict[str, Any], error: Exception) -> NoReturn:
        endings.report_failure(self.task, request, error)
        self._fail(error)

    def _fail(self, error: BaseException) -> NoReturn:
        """Note that Celery knows of the failure, and reset its retries for a retry by hand."""
        entries: dict[str, Any] = {endings.REPORTED: True}
        if ENTRY in self.job.envelope:
            entries[ENTRY] = replace(
                self.message, headers=self.message.headers | {"retries": 0}
            ).pack()
        # The task's own error is the one to show, also if it has left the connection unusable.
        with suppress(Error):
            self._update_envelope(entries)
        raise error

    def _update_envelope(self, entries: dict[str, Any]) -> None:
        args, kwargs, envelope = payload.decode(self.job.claimed.payload)
        self._row().update(payload=payload.encode(args, kwargs, envelope | entries))

    def _row(self) -> QuerySet[Job]:
        """The job, unless it has been given to another worker."""
        return Job.objects.filter(pk=self.job.claimed.id, claim=self.job.claim)


@contextmanager
def soft_limit(seconds: float) -> Iterator[None]:
    """Raise Celery's `SoftTimeLimitExceeded` in the block, if it is still running by then.

    Only a signal interrupts a blocking call, and only the main thread gets signals. Any other
    thread gets the exception when it next runs Python code.
    """
    thread_id, is_running = threading.get_ident(), True
    by_signal = hasattr(signal, "pthread_kill") and thread_id == threading.main_thread().ident

    def on_signal(*_: object) -> None:
        if is_running:
            raise SoftTimeLimitExceeded

    def interrupt() -> None:
        if by_signal:
            signal.pthread_kill(thread_id, signal.SIGALRM)
        elif is_running:
            error = ctypes.py_object(SoftTimeLimitExceeded)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread_id), error)

    usual = signal.signal(signal.SIGALRM, on_signal) if by_signal else None
    timer = threading.Timer(seconds, interrupt)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        is_running = False
        timer.cancel()
        # A signal that came after the usual handler is back would end the process.
        timer.join()
        if by_signal:
            signal.signal(signal.SIGALRM, usual)
