"""Telling Celery of an ending that its tracer never saw, so that nothing waits for ever.

A crash, a time limit, an expiry, a cancellation or an unknown name ends the job from outside. The
transaction that ends it enqueues `report`, which informs the result backend, errbacks, chord and
signals.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, cast

from billiard.einfo import ExceptionInfo
from celery import signals, states
from celery.app.task import Context
from celery.backends.base import DisabledBackend
from celery.exceptions import NotRegistered, TimeLimitExceeded, WorkerLostError
from kombu.exceptions import ContentDisallowed, DecodeError
from kombu.serialization import prepare_accept_content

from django_jobs.api import current_job
from django_jobs.api.calls import Call
from django_jobs.api.definitions import job
from django_jobs.contrib.celery import apps, process
from django_jobs.contrib.celery.messages import ENTRY, Message
from django_jobs.engine.running_job import RunningJob
from django_jobs.models import Job
from django_jobs.models.states import Reason
from django_jobs.serialization import payload

# In a job's envelope: the tracer has dealt with its failure.
REPORTED = "celery_reported"
# The cause of a job that ran out of time.
TIMED_OUT = "Timed out"


def keeps_results(app_or_task: Any) -> bool:
    return not isinstance(app_or_task.backend, DisabledBackend)


def follow_up(ended: Job) -> Iterator[Call]:
    """The job that reports this failed or cancelled job, if Celery has yet to hear of it."""
    envelope = payload.decode_or_empty(ended.payload)[2]
    if ENTRY not in envelope or envelope.get(REPORTED):
        return
    task = apps.task_or_stand_in(ended.name)
    if ended.state == "failed":
        how = {TIMED_OUT: "timed out", "Unknown job": "unknown"}.get(ended.cause, "lost")
    elif not (keeps_results(task) or signals.task_revoked.receivers):
        return
    elif ended.reason == Reason.EXPIRED:
        how = "expired"
    else:
        how = "terminated" if ended.attempts else "revoked"
    # The message goes along, since the job may be deleted before this one runs.
    yield report.using(queue_name=ended.queue_name).build(
        (task.name, ended.pk, how, ended.last_error),
        {},
        envelope.get("context", {}),
        entries={ENTRY: envelope[ENTRY]},
    )


@job(atomic=False, expires=None)
def report(task_name: str, job_id: int, how: str, error: str) -> None:
    if Job.objects.filter(pk=job_id).exclude(state__in=["failed", "cancelled"]).exists():
        # Someone has retried it since.
        return
    task = apps.task_or_stand_in(task_name)
    message = Message.unpack(cast(RunningJob, current_job.running.get()).envelope[ENTRY])
    request = message.request(process.HOSTNAME)
    with suppress(ContentDisallowed, DecodeError):
        args, kwargs, embedded = message.decode(
            prepare_accept_content(task.app.conf.accept_content)
        )
        request.update(embedded, args=args, kwargs=kwargs)
    if keeps_results(task) and task.backend.get_state(request["id"]) == states.SUCCESS:
        # The task had finished, and only its job's outcome was lost.
        return
    if how == "timed out":
        limit = (request.get("timelimit") or [None])[0] or task.time_limit
        report_failure(task, request, TimeLimitExceeded(limit))
    elif how == "unknown":
        report_failure(task, request, NotRegistered(task_name))
    elif how == "lost":
        report_failure(task, request, WorkerLostError(error))
    else:
        context, stores = Context(request), _stores_errors(task, request)
        task.backend.mark_as_revoked(context.id, how, request=context, store_result=stores)
        facts = {"terminated": how == "terminated", "signum": None, "expired": how == "expired"}
        signals.task_revoked.send(sender=task, request=context, **facts)


def report_failure(task: Any, request: dict[str, Any], error: Exception) -> None:
    """What Celery's own worker does for a failure outside the task's code."""
    context, stores = Context(request), _stores_errors(task, request)
    try:
        raise error
    except Exception:
        info = ExceptionInfo()
    task.backend.mark_as_failure(context.id, error, request=context, store_result=stores)
    if isinstance(error, TimeLimitExceeded):
        task.on_failure(error, context.id, context.args, context.kwargs, info)
        task.after_return(states.FAILURE, error, context.id, context.args, context.kwargs, None)
    about = {"task_id": context.id, "args": context.args, "kwargs": context.kwargs}
    signals.task_failure.send(task, exception=error, traceback=info.traceback, einfo=info, **about)


def _stores_errors(task: Any, request: dict[str, Any]) -> bool:
    is_ignored = request.get("ignore_result")
    is_ignored = task.ignore_result if is_ignored is None else is_ignored
    return not is_ignored or task.store_errors_even_if_ignored
