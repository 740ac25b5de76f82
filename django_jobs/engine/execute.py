"""Running one job. Workers, the sync driver and `run_jobs()` all come through `run`."""

from __future__ import annotations

import asyncio
import logging
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from asgiref.sync import async_to_sync
from django.db import OperationalError

from django_jobs.api import conf, contexts, current_job, registry
from django_jobs.api.definitions import JobDefinition
from django_jobs.db import clock, connection
from django_jobs.db.errors import is_lock_error
from django_jobs.engine import record
from django_jobs.engine.running_job import RunningJob
from django_jobs.exceptions import Fail, MissingRecordError, PayloadError, Snooze, Stopped
from django_jobs.serialization import codec, masking, payload
from django_jobs.store.outcomes import DONE, UNWANTED, Kind, Outcome, Report
from django_jobs.utils.durations import spell
from django_jobs.utils.text import one_line, printable

logger = logging.getLogger("django_jobs")

Definition = JobDefinition[..., Any]
PUT_BACK_FOR = 5


class Unrunnable(Exception):
    """The job's own code has not started, and trying again would not change that."""


def run(job: RunningJob) -> Outcome:
    """Call this in a copy of the context, which the job and its language and time zone go with."""
    claimed = job.claimed
    definition = registry.definitions.get(claimed.name) or registry.find(claimed.name)
    if definition is None:
        return unknown(claimed.name)
    options = definition.options
    job.max_attempts, job.atomic = options.max_attempts, options.atomic
    if claimed.attempt > options.max_attempts:
        error = f"It had already used its {options.max_attempts} attempts."
        return Outcome(Kind.EXHAUSTED, "No attempts left", error)
    try:
        if options.expires and claimed.attempt == 1 and not claimed.uncharged_starts:
            late = (clock.now() - clock.read(claimed.run_after)).total_seconds()
            if late > options.expires:
                error = f"Expired: it had not started {spell(options.expires)} after it fell due."
                return Outcome(Kind.EXPIRED, "Expired", error)
        try:
            return _attempt(definition, job)
        finally:
            job.is_over = True
    except Snooze as snooze:
        return Outcome(Kind.SNOOZE, delay=snooze.after)
    except BaseException as error:
        job.error = error
        return _failure(definition, job, error)


def unknown(name: str) -> Outcome:
    kind = Kind.FATAL if registry.is_foreign(name) else Kind.UNKNOWN
    error = f'No job is called "{one_line(name)}". If it was renamed, give it aliases=[...].'
    return Outcome(kind, "Unknown job", error, delay=PUT_BACK_FOR)


def _attempt(definition: Definition, job: RunningJob) -> Outcome:
    try:
        args, kwargs, job.envelope = payload.decode(job.claimed.payload)
        definition.check_arguments(args, kwargs)
    except PayloadError as error:
        raise Unrunnable("Unreadable payload", str(error)) from error
    except TypeError as error:
        message = one_line(f"The stored arguments do not fit {error}", 1000)
        return Outcome(Kind.UNKNOWN, "Unknown arguments", message, delay=PUT_BACK_FOR)

    current_job.running.set(job)
    active = conf.get().contexts
    if not job.envelope and len(active) == len(contexts.BUILT_IN):
        return _transact(definition, job, args, kwargs)
    current_job.trail.set(tuple(job.envelope.get("trail", ())))
    captured = job.envelope.get("context", {})
    if payload.has_records(job.claimed.payload):
        captured = _load(codec.loads, codec.dumps(captured))
    with contexts.restore(active, captured):
        return _transact(definition, job, args, kwargs)


def _transact(definition: Definition, job: RunningJob, args: Any, kwargs: Any) -> Outcome:
    if not job.atomic:
        return _call(definition, job, args, kwargs)
    committed: list[bool] = []
    try:
        with connection.write_transaction():
            connection.current().on_commit(lambda: committed.append(True))
            _mark_done(job, _call(definition, job, args, kwargs))
    except (Exception, Stopped) as error:
        if not committed:
            raise
        job.error = error
        outcome = _describe(error, _scrubber(definition, job))
        _log(
            "%s #%s is done, but an on_commit callback raised %s",
            (definition.name, job.id),
            outcome,
            error,
        )
    return Outcome(Kind.DONE, recorded=True)


def _mark_done(job: RunningJob, outcome: Outcome) -> None:
    job.save_progress()
    now, linked = time.monotonic_ns(), job.claimed.is_linked
    report = Report(job.claimed.id, job.claim, job.started, now, outcome, "", linked)
    try:
        is_recorded = record.record_atomically(report)
    except OperationalError as error:
        if not is_lock_error(error):
            raise
        raise Stopped("The job's end could not be recorded, so it was rolled back.") from error
    if not is_recorded:
        raise Stopped(UNWANTED.error)


def _call(definition: Definition, job: RunningJob, args: Any, kwargs: Any) -> Outcome:
    if payload.has_records(job.claimed.payload):
        args, kwargs, _ = _load(payload.decode, job.claimed.payload)
    if definition.is_async:
        job.before_async()
        result = async_to_sync(_await)(definition, job, args, kwargs)
    else:
        result = definition.function(*args, **kwargs)
    if result is None:
        return DONE
    if asyncio.iscoroutine(result):
        # An async function behind a plain decorator has done nothing yet.
        job.before_async()
        coroutine = result
        result = async_to_sync(_await)(lambda: coroutine, job, (), {})
    try:
        return Outcome(Kind.DONE, result_json=codec.dumps(result, conf.get().max_payload))
    except Exception as error:
        logger.warning(
            "%s #%s is done, but its result is not kept: %s.", definition.name, job.id, error
        )
        return DONE


async def _await(function: Callable[..., Any], job: RunningJob, args: Any, kwargs: Any) -> Any:
    job.task = asyncio.current_task()
    if job.stop_reason:
        raise Stopped(job.stop_reason.error)
    return await function(*args, **kwargs)


def _load(decode: Callable[..., Any], text: str) -> Any:
    try:
        return decode(text, codec.Reference.load)
    except MissingRecordError as error:
        raise Unrunnable("Missing record", str(error)) from error


def _failure(definition: Definition, job: RunningJob, error: BaseException) -> Outcome:
    outcome = _describe(error, _scrubber(definition, job))
    if job.stop_reason:
        outcome = job.stop_reason._replace(
            traceback=outcome.traceback, exception_path=outcome.exception_path
        )
    elif isinstance(error, Stopped):
        outcome = outcome._replace(kind=Kind.INTERRUPTED)
    elif isinstance(error, Unrunnable):
        job.error = error.__cause__
        outcome = Outcome(Kind.FATAL, error.args[0], one_line(error.args[1], 1000))
    elif job.met_outage(error):
        outcome = outcome._replace(kind=Kind.INTERRUPTED, delay=1)
    elif isinstance(error, (Fail, *definition.options.give_up_on)):
        outcome = outcome._replace(kind=Kind.FATAL)
    if outcome.kind is not Kind.INTERRUPTED:
        log_failure(definition.name, job.claimed.id, job.attempt, outcome, error)
    return outcome


def log_failure(
    name: str, job_id: int, attempt: int, outcome: Outcome, error: BaseException | None = None
) -> None:
    _log("%s #%s failed on attempt %s: %s", (one_line(name), job_id, attempt), outcome, error)


def _log(
    message: str, about: tuple[Any, ...], outcome: Outcome, error: BaseException | None
) -> None:
    if not logger.isEnabledFor(logging.ERROR):
        return
    details = (*about, one_line(outcome.error))
    exc_info = None if error is None else (type(error), error, error.__traceback__)
    record = logger.makeRecord(logger.name, logging.ERROR, __file__, 0, message, details, exc_info)
    # Sentry reads the exception. Formatters print this text, which is masked, escaped and cut.
    record.exc_text = outcome.traceback or (outcome.error if error else None)
    logger.handle(record)


def _scrubber(definition: Definition, job: RunningJob) -> Callable[[str], str]:
    with suppress(PayloadError, TypeError):
        return masking.scrubber(definition.named(*payload.decode(job.claimed.payload)[:2]))
    return str


def _describe(error: BaseException, scrub: Callable[[str], str]) -> Outcome:
    kind, frames = type(error), error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    try:
        message = str(error)
    except Exception:
        message = "<its __str__ raised>"
    if not (kind is Fail and message):
        message = f"{kind.__qualname__}: {message}".removesuffix(": ")
    where = [frame.f_code.co_name for frame, _ in traceback.walk_tb(frames)][-1]
    return Outcome(
        Kind.ERROR,
        cause=one_line(f"{kind.__qualname__} in {where}", 255),
        error=printable(scrub(message), 1000),
        traceback=printable(
            scrub("".join(traceback.format_exception(kind, error, frames))), 20_000
        ),
        exception_path=one_line(f"{kind.__module__}.{kind.__qualname__}", 255),
    )
