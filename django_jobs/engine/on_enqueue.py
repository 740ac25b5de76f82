"""Showing each new job to the middleware's `on_enqueue`, once, just before it is stored.

What a middleware raises goes to whoever is enqueueing. An unattended call has no such caller: it
comes from a schedule, from outside or from another job's end, and an exception would hold up the
worker that happened to meet it. That call is refused instead, which stores it as a failed job.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from django_jobs.api import conf, contexts, middleware
from django_jobs.api.calls import Call
from django_jobs.api.new_jobs import NewJob
from django_jobs.api.redaction import JobRedactor
from django_jobs.db.connection import current, write_transaction
from django_jobs.db.errors import is_lock_error
from django_jobs.engine import errors
from django_jobs.models import Job
from django_jobs.serialization import payload
from django_jobs.store import insert, rows
from django_jobs.store.rows import Row
from django_jobs.store.transitions import Ending
from django_jobs.utils.text import printable

type Screen = Callable[[Call], Call]


def current_screen() -> Screen | None:
    """The function to pass new calls through, or None if nothing wants to see them."""
    config = conf.get()
    integrations = config.integrations.active()
    if not (integrations or config.middleware):
        return None
    hooks = middleware.hooks([*config.middleware, *integrations], "on_enqueue")
    return partial(_screen, hooks) if hooks else None


def store_unattended(calls: Iterable[Call]) -> list[tuple[Row, Ending]]:
    """Store calls that follow from a job's end. Returns those that the caller must fail."""
    screen, refused = current_screen(), []

    def accepted() -> Iterable[Call]:
        for call in calls:
            if screen and (call := screen(replace(call, is_unattended=True))).refusal:
                refused.append(call)
            else:
                yield call

    insert.insert_many(accepted())
    return store_refused(refused)


def store_refused(calls: Sequence[Call]) -> list[tuple[Row, Ending]]:
    """Store and lock calls that carry a refusal. The caller must give each its ending."""
    refusals = {insert.insert_one(c, current()).pk: c.refusal or ("", "") for c in calls}
    endings = []
    for row in rows.lock(refusals, wait=True) if refusals else ():
        cause, message = refusals[row.id]
        row.last_error = printable(message, 1000)
        endings.append((row, Ending("failed", cause)))
    return endings


def _screen(hooks: list[Callable[[NewJob], None]], call: Call) -> Call:
    def screened() -> Call:
        return NewJob(call, _origin_meta).after(hooks)

    if not (call.is_unattended and conf.get().middleware):
        return screened()
    try:
        # The savepoint keeps a middleware's failed query from the worker's own transaction.
        with write_transaction():
            captured = payload.decode(call.payload)[2].get("context", {})
            layers = contexts.layers(conf.get().contexts, contexts.loaded(captured))
            return middleware.within(layers, screened)
    except Exception as error:
        if is_lock_error(error):
            raise
        redactor = JobRedactor(call.name, call.payload)
        message = errors.describe(middleware.as_raised(error), redactor).error
        return replace(call, refusal=("Refused by middleware", f"on_enqueue raised {message}"))


def _origin_meta(call: Call) -> dict[str, Any]:
    if job_id := payload.decode(call.payload)[2].get("hook_of"):
        origins = Job.objects.filter(pk=job_id)
    elif call.batch_id and not (call.is_current or call.chain_id):
        origins = Job.objects.filter(batch=call.batch_id)
    else:
        return {}
    text = origins.order_by("pk").values_list("payload", flat=True).first()
    return dict(payload.decode_or_empty(text or "")[2].get("meta", {}))
