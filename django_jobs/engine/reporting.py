"""Telling the log and the middleware about a failed attempt, without any of the job's secrets.

An attempt that will be retried is a WARNING, and a failure for good is one ERROR. The job's own
process reports what it can, since only there are the exception and the job's surroundings, and
marks the outcome so. Any other failure, such as a crash, is reported where it is recorded.
"""

import logging
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from django_jobs import logs
from django_jobs.api import conf, contexts, middleware, registry
from django_jobs.api.middleware import Failure
from django_jobs.api.options import Options
from django_jobs.db import clock, connection
from django_jobs.engine import errors
from django_jobs.engine.running_job import RunningJob
from django_jobs.serialization import payload
from django_jobs.store import rows
from django_jobs.store.outcomes import Kind, Outcome
from django_jobs.store.rows import Row
from django_jobs.utils.text import one_line

logger = logging.getLogger("django_jobs")


def attempt(job: RunningJob, error: BaseException, outcome: Outcome, options: Options) -> Outcome:
    """Report an attempt in its own process, if it failed, and return the outcome to record."""
    if outcome.kind not in (Kind.ERROR, Kind.FATAL):
        return outcome
    is_final = errors.is_final(job, outcome, options)
    may_be_excused = options.limit and options.limit.breaker and options.max_attempts > 1
    if is_final and outcome.kind is Kind.ERROR and may_be_excused:
        # It is not final if the breaker has tripped by the time that it is recorded.
        return outcome
    _announce(
        Failure(
            job_id=job.claimed.id,
            name=job.name,
            queue_name=job.queue_name,
            attempt=job.attempt_number,
            meta=job.meta,
            duration=_duration(job),
            is_final=is_final,
            cause=outcome.cause,
            message=outcome.error,
            traceback=outcome.traceback,
            exception_path=outcome.exception_path,
            exception=job.redactor.exception(errors.shown(error)),
        )
    )
    return outcome._replace(is_reported=True)


def after_commit(jobs: Iterable[Row]) -> None:
    """Report these failures once they are committed, unless the jobs' own processes have."""
    unreported = {row.id: row for row in jobs if not (row.outcome and row.outcome.is_reported)}
    for job_id, text in rows.select("id, payload", unreported):
        row, envelope = unreported[job_id], payload.decode_or_empty(text)[2]
        failure = Failure(
            job_id=row.id,
            name=row.name,
            queue_name=row.queue_name,
            attempt=registry.attempt_number(row.name, row.attempts, row.earlier_attempts),
            meta=envelope.get("meta", {}),
            duration=(clock.now() - row.started_at).total_seconds() if row.started_at else 0,
            is_final=row.state == "failed",
            cause=row.cause,
            message=row.last_error,
            traceback=row.outcome.traceback if row.outcome else "",
            exception_path=row.outcome.exception_path if row.outcome else "",
            exception=None,
        )
        report = partial(_announce_in_contexts, failure, envelope.get("context", {}))
        connection.current().on_commit(report)


def _announce_in_contexts(failure: Failure, captured: dict[str, Any]) -> None:
    """Or outside them, since contexts that cannot be restored may be why the job failed."""
    pending = [failure]
    with suppress(Exception):
        layers = contexts.layers(conf.get().contexts, contexts.loaded(captured))
        middleware.within(layers, lambda: _announce(pending.pop()))
    if pending:
        _announce(failure)


def _announce(failure: Failure) -> None:
    if failure.is_final:
        level, what, outcome = logging.ERROR, "failed for good:", "failed"
    else:
        level, what, outcome = logging.WARNING, f"failed on attempt {failure.attempt}:", "retried"
    about = logs.about(failure.job_id, failure.name, failure.queue_name, failure.attempt)
    config = conf.get()
    # Before the log: an error tracker takes an exception that it has seen there for a duplicate.
    for hook in middleware.hooks([*config.integrations.active(), *config.middleware], "on_error"):
        try:
            hook(failure)
        except Exception as error:
            # Only its class: the frames above this one hold the job's arguments.
            problem = f"is not reported to {hook.__qualname__}, which raised"
            _log(logging.ERROR, about, problem, type(error).__qualname__)
    about |= logs.ending(outcome, failure.duration)
    _log(level, about, what, failure.message, failure.exception, failure.traceback)


def error_after_commit(job: RunningJob, error: BaseException) -> None:
    aside(job, "is done, but an on_commit callback raised", error)


def aside(job: RunningJob, what: str, error: BaseException) -> None:
    """Log an error that came too late to change the attempt's outcome."""
    described, safe = errors.describe(error, job.redactor), job.redactor.exception(error)
    _log(logging.ERROR, logs.about_running(job), what, described.error, safe, described.traceback)


def log(job: RunningJob, level: int, what: str, detail: str) -> None:
    """Log "<name> #<id> <what> <detail>". The caller has masked the detail."""
    _log(level, logs.about_running(job), what, detail)


def _duration(job: RunningJob) -> float:
    return (time.monotonic_ns() - job.started) / 1e9


def _log(
    level: int,
    about: dict[str, Any],
    what: str,
    detail: str,
    error: BaseException | None = None,
    traceback: str = "",
) -> None:
    if not logger.isEnabledFor(level):
        return
    values = (one_line(about["job_name"]), about["job_id"], one_line(detail))
    exc_info = None if error is None else (type(error), error, error.__traceback__)
    record = logger.makeRecord(
        logger.name, level, __file__, 0, f"%s #%s {what} %s", values, exc_info
    )
    vars(record).update(about)
    # Formatters print this text, which is escaped and cut, in place of the exception's own.
    record.exc_text = traceback or (None if error is None else detail)
    logger.handle(record)
