"""An attempt's root span, which is where the SDKs differ.

SDK 3 streams spans. SDK 2 sends transactions, unless the project has asked it to stream too.
"""

from typing import Any

import sentry_sdk

OPERATION = "queue.process"
ORIGIN = "auto.queue.django_jobs"

# Untyped, since each version lacks some of the other's names.
sdk: Any = sentry_sdk


def join_trace(headers: dict[str, str]) -> None:
    """Put the forked scopes in the trace of these headers, or in a new one if there are none."""
    for scope in (sdk.Scope.get_isolation_scope(), sdk.Scope.get_current_scope()):
        scope.span = None
        if hasattr(scope, "streamed_span"):
            scope.streamed_span = None
    if _streams():
        sdk.traces.continue_trace(headers)
    else:
        sdk.Scope.get_isolation_scope().generate_propagation_context(headers)


def start(name: str, headers: dict[str, str], attributes: dict[str, Any]) -> Any:
    if _streams():
        kind = {
            "sentry.op": OPERATION,
            "sentry.origin": ORIGIN,
            "sentry.segment.name.source": "task",
        }
        span = sdk.traces.start_span(name=name, attributes=attributes | kind, parent_span=None)
    else:
        transaction = sdk.continue_trace(headers, op=OPERATION, name=name, source="task")
        span = sdk.start_transaction(transaction)
        for key, value in attributes.items():
            span.set_data(key, value)
    span.__enter__()
    return span


def end(span: Any, is_error: bool) -> None:
    """Not by `with`, for which any exception is an error, a snooze too."""
    if hasattr(span, "set_status"):
        span.set_status("internal_error" if is_error else "ok")
    elif is_error:
        span.status = "error"
    span.__exit__(None, None, None)


def record_none(scope: sentry_sdk.Scope) -> None:
    """Keep the scope's spans from being sent. Only streamed spans are, when they have no parent."""
    if _streams():
        no_op = getattr(sdk.traces, "NoOpStreamedSpan", None) or sdk.traces.NoOpSpan
        no_op(scope=scope)


def _streams() -> bool:
    if not hasattr(sdk, "start_transaction"):
        return True
    is_enabled = getattr(sdk.tracing_utils, "has_span_streaming_enabled", None)
    return bool(is_enabled and is_enabled(sdk.get_client().options))
