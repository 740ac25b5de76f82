"""Keeping a job's secrets out of all that is sent to Sentry while it runs.

That is not only our own event. The job's code may capture others, and the SDK records its log
lines, queries and requests as breadcrumbs and spans.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

import sentry_sdk
from sentry_sdk.utils import AnnotatedValue, safe_repr  # type: ignore[attr-defined]

from django_jobs.api import current_job
from django_jobs.engine.running_job import RunningJob
from django_jobs.serialization.redactor import MASK, Redactor

# What Sentry needs as it is, to place an event in its trace.
_IDENTIFIERS = frozenset(
    {"event_id", "trace_id", "span_id", "parent_span_id", "dynamic_sampling_context"}
)
# Deeper than Sentry would send it. It also ends a value that contains itself.
_MAX_DEPTH = 20


def protect(scope: sentry_sdk.Scope, job: RunningJob) -> None:
    def mask_event(event: Any, hint: object) -> Any:
        return _masked(event, job.redactor)

    scope.add_event_processor(mask_event)
    # Streamed spans, logs and metrics pass no processor, only the client's own callbacks.
    options = sentry_sdk.get_client().options
    for name in ("before_send_span", "before_send_log", "before_send_metric"):
        if name in options and not isinstance(options[name], _BeforeSend):
            own = options[name] or (options.get("_experiments") or {}).get(name)
            options[name] = _BeforeSend(own)


class _BeforeSend:
    """Stands in front of the project's own callback, and changes nothing outside a job."""

    def __init__(self, own: Callable[[Any, Any], Any] | None) -> None:
        self.own = own

    def __call__(self, item: Any, hint: Any) -> Any:
        job = current_job.running.get()
        if isinstance(job, RunningJob) and job.redactor.has_secrets:
            item = _masked(item, job.redactor)
        return self.own(item, hint) if self.own else item


def _masked(value: Any, redactor: Redactor, holders: tuple[int, ...] = ()) -> Any:
    """A copy, since breadcrumbs and extras hold the project's own live objects."""
    if isinstance(value, str):
        return redactor.text(value)
    if value is None or isinstance(value, bool | datetime):
        return value
    if isinstance(value, int | float):
        return redactor.value(value)
    if id(value) in holders or len(holders) > _MAX_DEPTH:
        return MASK
    holders = (*holders, id(value))
    if isinstance(value, AnnotatedValue):
        return AnnotatedValue(_masked(value.value, redactor, holders), value.metadata)
    if isinstance(value, Mapping):
        return {
            _masked(key, redactor) if isinstance(key, str) else key: (
                item if key in _IDENTIFIERS else _masked(item, redactor, holders)
            )
            for key, item in value.items()
            if not (key == "vars" and _hides_variables(value, redactor))
        }
    if isinstance(value, list | tuple | set | frozenset):
        return [_masked(item, redactor, holders) for item in value]
    shown = safe_repr(value)
    masked = redactor.text(shown)
    return value if masked == shown else masked


def _hides_variables(frame: Mapping[str, Any], redactor: Redactor) -> bool:
    """A variable may hold a part or a hash of a secret, and the worker's hold other jobs."""
    is_ours = str(frame.get("module")).partition(".")[0] == "django_jobs"
    return "lineno" in frame and (redactor.has_secrets or is_ours)
