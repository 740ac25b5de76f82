"""Sentry, with SDK 2 or 3: a scope and a span for each attempt, and one event for each failed job.

The event comes from `on_error`, and only for a failure that is final. Sentry's logging integration
would make a second one from our line about that failure, so that one is dropped.
"""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sentry_sdk
from sentry_sdk.scope import Scope, add_global_event_processor
from sentry_sdk.utils import event_from_exception

from django_jobs import logs
from django_jobs.api import conf
from django_jobs.api.middleware import Failure
from django_jobs.api.new_jobs import NewJob
from django_jobs.contrib import tracing
from django_jobs.contrib.sentry import masking, spans
from django_jobs.engine.running_job import RunningJob

KEY = "sentry"

# Seconds to wait for an event to be sent, and for how long to skip that wait once it has timed out.
FLUSH_FOR = 2
SKIP_FLUSH_FOR = 60
# The SDK drops what does not fit its queue of 100, and one lost worker may fail more jobs.
FLUSH_EVERY = 50

_MECHANISM = {"type": tracing.SYSTEM, "handled": False}
_FRAME = re.compile(r'^ +File "(.+)", line (\d+), in (.+)$', re.MULTILINE)


class Sentry(tracing.Integration):
    def __init__(self) -> None:
        self._unflushed = 0
        self._flush_from = 0.0
        add_global_event_processor(self._drop_our_log_line)

    def is_set_up(self) -> bool:
        # SDK 1 has no such scopes. Its logging integration makes an event of our ERROR.
        if not hasattr(sentry_sdk, "isolation_scope"):
            return False
        client = sentry_sdk.get_client()
        # Without a DSN there is no transport, as in a project's development settings.
        if not (client.is_active() and (client.transport or client.options.get("spotlight"))):
            return False
        # Checked every time, because each `init()` makes a new client.
        masking.install(client.options)
        return True

    def inject(self, call: NewJob, has_caller: bool) -> None:
        if has_caller:
            headers = dict(Scope.get_current_scope().iter_trace_propagation_headers())
        else:
            headers = tracing.headers_in(call.origin_meta, KEY)
        if headers:
            call.meta[KEY] = headers

    @contextmanager
    def attempt(self, job: RunningJob) -> Iterator[None]:
        about = (job.name, job.queue_name, job.claimed.id, job.attempt)
        with _scope_of(job.meta, *about) as scope:
            masking.follow_into_threads(scope, job)
            headers = tracing.headers_in(job.meta, KEY)
            span = spans.start(job.name, headers, tracing.attempt_attributes(*about))
            try:
                yield
            finally:
                spans.end(span, is_error=tracing.error_of(job) is not None)

    @contextmanager
    def unsampled(self) -> Iterator[None]:
        with sentry_sdk.new_scope() as scope:
            spans.record_none(scope)
            yield

    def on_error(self, failure: Failure) -> None:
        if not failure.is_final:
            return
        if tracing.is_in_attempt(failure):
            _capture(failure)
            # The next job may kill this process.
            self._flush()
            return
        about = (failure.name, failure.queue_name, failure.job_id, failure.attempt)
        with _scope_of(failure.meta, *about):
            _capture(failure)
        self._unflushed += 1
        if self._unflushed >= FLUSH_EVERY:
            self._flush()

    def _flush(self) -> None:
        self._unflushed, started = 0, time.monotonic()
        if started >= self._flush_from:
            sentry_sdk.flush(FLUSH_FOR)
            if time.monotonic() - started >= FLUSH_FOR:
                self._flush_from = started + SKIP_FLUSH_FOR

    def _drop_our_log_line(self, event: Any, hint: dict[str, Any]) -> Any:
        record = hint.get("log_record")
        is_ours = record and record.name == "django_jobs" and hasattr(record, "outcome")
        return None if is_ours and self in conf.get().integrations.active() else event


@contextmanager
def _scope_of(
    meta: dict[str, Any], name: str, queue_name: str, job_id: int, attempt: int
) -> Iterator[Scope]:
    with sentry_sdk.isolation_scope() as scope:
        scope.clear_breadcrumbs()
        spans.join_trace(tracing.headers_in(meta, KEY))
        Scope.get_current_scope().set_transaction_name(name, source="task")
        for tag, value in logs.about(job_id, name, queue_name, attempt).items():
            scope.set_tag(tag, value)
        yield scope


def _capture(failure: Failure) -> None:
    event: Any
    hint: dict[str, Any] = {}
    if failure.exception is None:
        event = _event_from_texts(failure)
    else:
        event, hint = event_from_exception(failure.exception, mechanism=dict(_MECHANISM))
        for raised in event["exception"]["values"][-1:]:
            # What stops an async job at its timeout has no message.
            raised["value"] = raised.get("value") or failure.message
    sentry_sdk.capture_event(event, hint=hint)


def _event_from_texts(failure: Failure) -> dict[str, Any]:
    kind = failure.exception_path.rpartition(".")[2] or failure.cause
    raised: dict[str, Any] = {"type": kind, "value": failure.message, "mechanism": dict(_MECHANISM)}
    frames = [
        {"abs_path": path, "filename": path, "lineno": int(line), "function": function}
        for path, line, function in _FRAME.findall(failure.traceback)
    ]
    if frames:
        raised["stacktrace"] = {"frames": frames}
    return {
        "level": "error",
        "exception": {"values": [raised]},
        "fingerprint": [failure.name, failure.cause],
        "extra": {"traceback": failure.traceback} if failure.traceback else {},
    }
