"""Running one attempt at a job. Workers, the sync driver and `run_jobs()` all come through `run`.

An attempt is a set of layers, from the outside in: the integrations, the job's contexts, the
project's middleware, the transaction of an atomic job, and the job's function. An exception is
turned into an outcome and reported just outside the middleware, which may still replace it, and
inside the contexts and integrations, so that the report knows the job's tenant and trace.
"""

import asyncio
import logging
import sys
import time
from collections.abc import Callable, Sequence
from contextvars import Context, copy_context
from functools import partial
from typing import Any

from asgiref.sync import async_to_sync
from django.db import OperationalError

from django_jobs.api import conf, contexts, current_job, middleware, registry
from django_jobs.api.definitions import JobDefinition
from django_jobs.api.options import Options
from django_jobs.db import connection
from django_jobs.db.errors import is_lock_error
from django_jobs.engine import errors, forks, record, reporting, start_guards
from django_jobs.engine.cannot_start import out_of_time, unknown, unknown_arguments
from django_jobs.engine.errors import MISSING_RECORD, Unrunnable
from django_jobs.engine.running_job import RunningJob
from django_jobs.exceptions import MissingRecordError, PayloadError, Stopped, Suspended
from django_jobs.serialization import codec, payload
from django_jobs.store.failure_hash import record_names_in
from django_jobs.store.outcomes import DONE, UNSTORABLE, UNWANTED, Kind, Outcome, Report
from django_jobs.utils.text import one_line

_RECORDED = Outcome(Kind.DONE, recorded=True)
# The entries of an envelope that need the layers, whatever the project has set up.
_SURROUNDINGS = frozenset({"context", "meta", "trail"})


def run(job: RunningJob) -> Outcome:
    """Run one attempt, and return its outcome.

    Call this in a copy of the context. It sets the current job, and the job's language and time
    zone, which must not outlive the attempt.
    """
    name = job.claimed.name
    definition = registry.definitions.get(name) or registry.find(name)
    if definition is None:
        return unknown(name)
    options = definition.options
    job.max_attempts, job.atomic = options.max_attempts, options.atomic
    execution = Execution(job, definition, options)
    try:
        try:
            return execution.refusal() or execution.in_layers()
        finally:
            job.is_over = True
    except BaseException as error:
        outcome = execution.conclude(error)
        job.conclude(job.error or error, errors.is_final(job, outcome, options))
        return outcome
    finally:
        if job.afterwards:
            _call_afterwards(job)


def start() -> None:
    """Call the middleware's `on_start`, before this process's first job. Later calls do nothing."""
    middleware.start(conf.get().middleware)


class Execution:
    """One attempt. Its methods stand in the order in which they call each other."""

    # Replaced when the payload is read.
    args: Sequence[Any] = ()
    kwargs: dict[str, Any] = {}
    has_records = False
    # Once an atomic job has committed it is done, whatever is raised later.
    has_committed = False
    # The context variables as the job left them when it raised, with all that middleware bound.
    variables: Context | None = None

    def __init__(
        self, job: RunningJob, definition: JobDefinition[..., Any], options: Options
    ) -> None:
        self.job, self.definition, self.options = job, definition, options

    def refusal(self) -> Outcome | None:
        """Read the arguments, and return the outcome of a job that must not start."""
        job, text = self.job, self.job.claimed.payload
        self.has_records = payload.has_records(text)
        try:
            self.args, self.kwargs, job.envelope = payload.decode(text)
            self.definition.check_arguments(self.args, self.kwargs)
        except PayloadError as error:
            raise Unrunnable("Unreadable payload") from error
        except TypeError as error:
            return unknown_arguments(error)
        return out_of_time(job, self.options)

    def in_layers(self) -> Outcome:
        job, config = self.job, conf.get()
        current_job.running.set(job)
        integrations = config.integrations.active()
        has_surroundings = job.envelope and not _SURROUNDINGS.isdisjoint(job.envelope)
        if not (has_surroundings or integrations or config.surrounds_jobs):
            return self.in_transaction() if job.atomic else self.call()
        current_job.trail.set(tuple(job.envelope.get("trail", ())))
        return middleware.within(middleware.layers(integrations, job), self.in_contexts)

    def in_contexts(self) -> Outcome:
        try:
            captured = self.job.envelope.get("context", {})
            if self.has_records:
                captured = _load(contexts.loaded, captured)
            return middleware.within(
                contexts.layers(conf.get().contexts, captured), self.in_middleware
            )
        except BaseException as error:
            self.conclude(error)
            raise

    def in_middleware(self) -> Outcome:
        job = self.job
        try:
            if "meta" in job.envelope and self.has_records:
                job.meta = codec.loads(codec.dumps(job.meta), codec.Reference.load_if_present)
            layers = middleware.layers(conf.get().middleware, job)
            return middleware.within(layers, self.in_transaction)
        except BaseException as error:
            self.conclude(error)
            raise

    def in_transaction(self) -> Outcome:
        try:
            if not self.job.atomic:
                return self.call()
            with connection.write_transaction():
                connection.current().on_commit(partial(setattr, self, "has_committed", True))
                self.mark_done(self.call())
            return _RECORDED
        except BaseException:
            self.variables = copy_context()
            raise

    def call(self) -> Outcome:
        job, definition = self.job, self.definition
        if self.has_records:
            self.args, self.kwargs = _load(_arguments, job, self.args, self.kwargs)
        if job.envelope:
            self.args = start_guards.apply(job, list(self.args))
        depth = forks.depth
        try:
            if definition.is_async:
                result = _run_async(job, partial(definition.function, *self.args, **self.kwargs))
            else:
                result = definition.function(*self.args, **self.kwargs)
                if result is not None and asyncio.iscoroutine(coroutine := result):
                    # An async function behind a plain decorator has done nothing yet.
                    result = _run_async(job, lambda: coroutine)
        finally:
            if forks.depth != depth:
                forks.leave(sys.exception())
        if job.is_suspended:
            raise Suspended
        outcome = DONE if result is None else self.with_result(result)
        return outcome._replace(has_hook=True) if self.options.on_end else outcome

    def with_result(self, result: Any) -> Outcome:
        errors.refuse_returned(result)
        try:
            return Outcome(Kind.DONE, result_json=codec.dumps(result, conf.get().max_payload))
        except Exception as error:
            reason = one_line(self.job.redactor.text(str(error)))
            reporting.log(self.job, logging.WARNING, "is done, but its result is not kept:", reason)
            return Outcome(Kind.DONE, result_json=UNSTORABLE + reason)

    def mark_done(self, outcome: Outcome) -> None:
        """Record an atomic job's end in its own transaction, or raise to roll that back."""
        job = self.job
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

    def conclude(self, error: BaseException) -> Outcome:
        """Decide what the exception means and report it, once however many layers it passes."""
        job = self.job
        job.is_over = True
        if job.outcome:
            return job.outcome
        error = middleware.as_raised(error)
        arguments = [*self.args, *self.kwargs.values()]
        if self.has_records:
            # The payload has only the keys of records, and an error may quote their fields.
            job.redactor.learn(arguments)
        variables = self.variables or copy_context()
        if self.has_committed:
            job.error, job.outcome = error, _RECORDED
            variables.run(reporting.error_after_commit, job, error)
        else:
            outcome = errors.outcome_of(job, error, self.options)
            job.outcome = outcome._replace(record_names=record_names_in(outcome.error, arguments))
            job.outcome = variables.run(reporting.attempt, job, error, job.outcome, self.options)
        return job.outcome


def _call_afterwards(job: RunningJob) -> None:
    """Call the job's `after_attempt` callbacks. Their errors cannot change its outcome."""
    for callback in job.afterwards:
        try:
            callback()
        except Exception as error:
            reporting.aside(job, "has ended, but what it left to do afterwards raised", error)


def _run_async(job: RunningJob, start: Callable[[], Any]) -> Any:
    async def main() -> Any:
        job.task = asyncio.current_task()
        if job.stop_reason:
            raise Stopped(job.stop_reason.error)
        return await start()

    job.before_async()
    return async_to_sync(main)()


def _arguments(job: RunningJob, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Load the records among the arguments, but not those in the envelope, which are loaded."""
    text = codec.dumps([args, kwargs]) if job.envelope else job.claimed.payload
    return codec.loads(text, codec.Reference.load)[:2]


def _load(load: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return load(*arguments)
    except MissingRecordError as error:
        raise Unrunnable(MISSING_RECORD) from error
    except PayloadError as error:
        raise Unrunnable("Unreadable payload") from error
