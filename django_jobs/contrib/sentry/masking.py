"""Keeping jobs' secrets out of all that is sent to Sentry.

That is not only our own event. A job's code may capture others, and the SDK records its log lines,
queries and requests. Event processors come too early, since the SDK attaches stacks after them, and
streamed spans pass none. So we stand behind the client's `before_send` callbacks.
"""

import re
from collections.abc import Callable
from typing import Any

import sentry_sdk
from sentry_sdk.utils import safe_repr

from django_jobs.api import current_job
from django_jobs.engine.running_job import RunningJob
from django_jobs.serialization.redactor import Redactor

_CALLBACKS = (
    *("before_send", "before_send_transaction"),
    *("before_send_span", "before_send_log", "before_send_metric"),
)
# What Sentry needs as it is, to place an event in its trace.
_IDENTIFIERS = frozenset(
    {"event_id", "trace_id", "span_id", "parent_span_id", "dynamic_sampling_context"}
)
_OUR_QUERY = re.compile(r"\b(django_jobs|djobs)_")
_HINT = "django_jobs.job"


def install(options: dict[str, Any]) -> None:
    """Wrap the callbacks in a client's options, unless that has been done."""
    if isinstance(options["before_send"], _BeforeSend):
        return
    for name in _CALLBACKS:
        if name in options and not isinstance(options[name], _BeforeSend):
            own = options[name] or (options.get("_experiments") or {}).get(name)
            options[name] = _BeforeSend(own)


def follow_into_threads(scope: sentry_sdk.Scope, job: RunningJob) -> None:
    """A thread that the job starts inherits its scope, but not `current_job()`."""

    def name_job(event: Any, hint: dict[str, Any]) -> Any:
        hint[_HINT] = job
        return event

    scope.add_event_processor(name_job)


class _BeforeSend:
    def __init__(self, own: Callable[[Any, Any], Any] | None) -> None:
        self.own = own

    def __call__(self, item: Any, hint: dict[str, Any]) -> Any:
        job = hint.pop(_HINT, None) or current_job.running.get()
        if self.own and (item := self.own(item, hint)) is None:
            return None
        redactor = job.redactor if isinstance(job, RunningJob) else None
        has_secrets = redactor is not None and redactor.has_secrets
        # A variable may hold a part or a hash of a secret, which no search would find.
        _drop_variables(item, everywhere=has_secrets or item.get("logger") == "django_jobs")
        _drop_parameters(item)
        return _masked(item, redactor) if redactor and has_secrets else item


def _drop_variables(event: dict[str, Any], everywhere: bool) -> None:
    """Our own frames hold the payloads of other jobs, as do the database's below our queries."""
    for holder in (event, *_values(event, "exception"), *_values(event, "threads")):
        drops = everywhere
        for frame in (holder.get("stacktrace") or {}).get("frames") or []:
            module = f"{frame.get('module')}."
            drops = drops or module.startswith(("django_jobs.db.", "django_jobs.store."))
            if drops or module.startswith("django_jobs."):
                frame.pop("vars", None)


def _drop_parameters(event: dict[str, Any]) -> None:
    """The INSERT that enqueues a job has its arguments, and would show on the request's events."""
    for query in (*_values(event, "breadcrumbs"), *(event.get("spans") or ())):
        if _OUR_QUERY.search(str(query.get("message") or query.get("description"))):
            (query.get("data") or {}).pop("db.params", None)


def _values(event: dict[str, Any], key: str) -> list[dict[str, Any]]:
    part = event.get(key) or []
    return list(part.get("values") or [] if isinstance(part, dict) else part)


def _masked(value: Any, redactor: Redactor) -> Any:
    if isinstance(value, dict):
        return {
            _masked(key, redactor): item if key in _IDENTIFIERS else _masked(item, redactor)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_masked(item, redactor) for item in value]
    if isinstance(value, str):
        return redactor.text(value)
    if isinstance(value, int | float):
        return redactor.value(value)
    # The attributes of a log line may still be the project's own objects.
    shown = safe_repr(value)
    masked = redactor.text(shown)
    return value if masked == shown else masked
