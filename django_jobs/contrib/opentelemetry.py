"""A producer span for each new job, and a consumer span for each attempt.

The producer's context travels in the job's meta, so every attempt is its child, however much later
it runs. An attempt that took its process with it gets its span when its failure is recorded.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from opentelemetry import context, propagate, trace
from opentelemetry.trace import Link, Span, SpanKind, StatusCode

from django_jobs.api.middleware import Failure
from django_jobs.api.new_jobs import NewJob
from django_jobs.contrib import tracing
from django_jobs.engine.running_job import RunningJob

KEY = "opentelemetry"


class OpenTelemetry(tracing.Integration):
    def is_set_up(self) -> bool:
        """Many libraries import the API. Only a project that wants spans sets a provider."""
        provider = trace.get_tracer_provider()
        return not isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider)

    def inject(self, call: NewJob, has_caller: bool) -> None:
        parent = None if has_caller else _context_in(call.origin_meta)
        attributes = tracing.attributes(call.name, call.queue_name) | _operation("send")
        span = _tracer().start_span(f"send {call.name}", parent, SpanKind.PRODUCER, attributes)
        headers: dict[str, str] = {}
        propagate.inject(headers, trace.set_span_in_context(span, parent))
        call.meta[KEY] = headers
        span.end()

    @contextmanager
    def attempt(self, job: RunningJob) -> Iterator[None]:
        parent = _context_in(job.meta)
        span = _start_attempt(parent, job.name, job.queue_name, job.claimed.id, job.attempt)
        token = context.attach(trace.set_span_in_context(span, parent))
        try:
            yield
        finally:
            if error := tracing.error_of(job):
                _set_error(span, error.exception_path or error.cause, error.error, error.traceback)
            context.detach(token)
            span.end()

    @contextmanager
    def unsampled(self) -> Iterator[None]:
        with trace.use_span(trace.NonRecordingSpan(trace.SpanContext(1, 1, is_remote=False))):
            yield

    def on_error(self, failure: Failure) -> None:
        if failure.exception_path or tracing.is_in_attempt(failure):
            return
        started = time.time_ns() - int(failure.duration * 1e9)
        about = (failure.name, failure.queue_name, failure.job_id, failure.attempt)
        span = _start_attempt(_context_in(failure.meta), *about, started)
        _set_error(span, failure.cause, failure.message, failure.traceback)
        span.end()


def _tracer() -> trace.Tracer:
    return trace.get_tracer(tracing.SYSTEM)


def _context_in(meta: dict[str, Any]) -> context.Context:
    # Built on an empty context, or a job that runs inside its caller would join that trace.
    return propagate.extract(tracing.headers_in(meta, KEY), context.Context())


def _operation(name: str) -> dict[str, str]:
    return {"messaging.operation.name": name, "messaging.operation.type": name}


def _start_attempt(
    parent: context.Context,
    name: str,
    queue_name: str,
    job_id: int,
    attempt: int,
    started: int | None = None,
) -> Span:
    producer = trace.get_current_span(parent).get_span_context()
    return _tracer().start_span(
        f"process {name}",
        parent,
        SpanKind.CONSUMER,
        tracing.attempt_attributes(name, queue_name, job_id, attempt) | _operation("process"),
        links=[Link(producer)] if producer.is_valid else None,
        start_time=started,
    )


def _set_error(span: Span, kind: str, message: str, traceback: str) -> None:
    """From our masked texts. `record_exception` would read the exception itself."""
    kind = kind.removeprefix("builtins.")
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR, message)
    span.add_event(
        "exception",
        {"exception.type": kind, "exception.message": message, "exception.stacktrace": traceback},
    )
