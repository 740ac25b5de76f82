"""From a task's message to a job."""

from __future__ import annotations

from typing import Any

from django.db import InterfaceError, OperationalError

from django_jobs.api import conf, contexts, current_job, registry
from django_jobs.api.calls import Call
from django_jobs.api.options import clean_queue_name
from django_jobs.contrib.celery import migrating, results, revoking, running
from django_jobs.contrib.celery.definitions import CeleryDefinition
from django_jobs.contrib.celery.messages import ENTRY, Message, task_hash
from django_jobs.db.connection import current, drop_if_broken, write_transaction
from django_jobs.serialization import payload


def publish(message: Message, queue: str, priority: int) -> None:
    task_id, attempt = message.headers["id"], running.current.get()
    # A task can be revoked before it is sent, if it is a retry or a later part of a chain.
    is_revoked = attempt is not None and revoking.is_revoked(task_id)
    if attempt and attempt.is_retried_by(message) and not is_revoked:
        # Celery does not carry these over, and the values that they hide must stay hidden.
        earlier = attempt.message.properties
        message.properties |= {n: earlier[n] for n in ("argsrepr", "kwargsrepr") if n in earlier}
        attempt.retries.append(_call(message, queue, priority))
        return
    call = _call(message, queue, priority)
    if is_revoked:
        with write_transaction():
            call.enqueue().cancel()
    elif not migrating.defer(call):
        _enqueue(call)
        results.note_uncommitted(task_id)


def _call(message: Message, queue: str, priority: int) -> Call:
    name, config = message.headers["task"], conf.get()
    args, kwargs = message.shown_arguments()
    entries: dict[str, Any] = {ENTRY: message.pack()}
    if expires := message.moment("expires"):
        entries["expires_at"] = expires
    # On Celery's own worker, a task runs in the project's language and time zone.
    own_contexts = {n: c for n, c in config.contexts.items() if n not in contexts.BUILT_IN}
    captured = contexts.capture(own_contexts)

    definition = registry.find(name)
    if isinstance(definition, CeleryDefinition):
        call = definition.build(args, kwargs, captured, current_job.trail.get(), entries=entries)
    elif definition:
        raise TypeError(f"{name} is a job and not a Celery task. Use its enqueue().")
    else:
        # Sent by name to a worker whose code has tasks that this process lacks.
        envelope = entries | ({"context": captured} if captured else {})
        call = Call(name, queue, 0, payload.encode(args, kwargs, envelope, config.max_payload))
    call.queue_name = config.route(name) or clean_queue_name(queue, "A Celery queue's name")
    call.priority_rank = -max(-100, min(priority, 100))
    call.run_after = message.moment("eta")
    call.record_hash = task_hash(message.headers["id"])
    return call


def _enqueue(call: Call) -> None:
    """`celery beat` keeps one connection for months, so one that has died is replaced."""
    db = current()
    try:
        call.enqueue()
    except (InterfaceError, OperationalError):
        if db.in_atomic_block or not db.autocommit or not drop_if_broken(db):
            raise
        call.enqueue()
