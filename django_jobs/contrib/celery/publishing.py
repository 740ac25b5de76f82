"""From a task's message to a job.

No worker can see that job until its transaction commits, so waiting for it before then is refused.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, wraps
from typing import Any

from celery.result import AsyncResult, ResultSet
from django.db import InterfaceError, OperationalError

from django_jobs.api import conf, contexts, current_job, registry
from django_jobs.api.calls import Call
from django_jobs.api.options import clean_queue_name
from django_jobs.contrib.celery import migrating, revoking, running
from django_jobs.contrib.celery.definitions import CeleryDefinition
from django_jobs.contrib.celery.messages import ENTRY, Message, task_hash
from django_jobs.db.connection import current, drop_if_broken, write_transaction
from django_jobs.internals.transactions import commit_callbacks
from django_jobs.serialization import payload


def publish(message: Message, queue: str, priority: int) -> None:
    task_id, attempt = message.headers["id"], running.current.get()
    if attempt and attempt.is_retried_by(message) and not revoking.is_revoked(task_id):
        # Celery does not carry these over, and the values that they hide must stay hidden.
        earlier = attempt.message.properties
        message.properties |= {n: earlier[n] for n in ("argsrepr", "kwargsrepr") if n in earlier}
        attempt.retries.append(_call(message, queue, priority))
        return
    call = _call(message, queue, priority)
    if not migrating.defer(call):
        _enqueue(call, task_id)
        _note_uncommitted(task_id)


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


def _enqueue(call: Call, task_id: str) -> None:
    """`celery beat` keeps one connection for months, so one that has died is replaced."""
    db = current()
    try:
        _store(call, task_id)
    except InterfaceError, OperationalError:
        if db.in_atomic_block or not db.autocommit or not drop_if_broken(db):
            raise
        _store(call, task_id)


def _store(call: Call, task_id: str) -> None:
    """The job of a task that was revoked before it was sent is cancelled before it can start."""
    if current().in_atomic_block:
        # On SQLite, a transaction that reads before it writes fails if it meets another writer.
        row = call.enqueue()
        if revoking.is_revoked(task_id):
            row.cancel()
    elif revoking.is_revoked(task_id):
        with write_transaction():
            call.enqueue().cancel()
    else:
        call.enqueue()


@dataclass(frozen=True)
class _Uncommitted:
    """An `on_commit` callback that does nothing. Django forgets it at a commit or a rollback."""

    task_id: str

    def __call__(self) -> None:
        pass


def _note_uncommitted(task_id: str) -> None:
    if (db := current()).in_atomic_block:
        db.on_commit(_Uncommitted(task_id))


@cache
def guard_waits() -> None:
    """Celery has no hook before a wait, so its methods are wrapped."""
    for kind, names in ((AsyncResult, ("get", "wait")), (ResultSet, ("join", "join_native"))):
        for name in names:
            setattr(kind, name, _guarded(getattr(kind, name)))


def _guarded(wait: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(wait)
    def guarded(result: Any, *args: Any, **kwargs: Any) -> Any:
        callbacks = commit_callbacks(current())
        ids = {callback.task_id for callback in callbacks if isinstance(callback, _Uncommitted)}
        would_wait = ids and not getattr(result, "ignored", False)
        # In a test, run_jobs() may have run the task inside this very transaction.
        if would_wait and not ids.isdisjoint(_task_ids(result)) and not result.ready():
            raise RuntimeError(
                "This task was sent in a transaction that is still open, so no worker can see it "
                "and its result would never come. Wait for it after the atomic() block, or in a "
                "view with @transaction.non_atomic_requests. In a test, call run_jobs() first."
            )
        return wait(result, *args, **kwargs)

    return guarded


def _task_ids(result: Any) -> Iterator[str]:
    """The ids of a result, its members, and those that come before it in a chain."""
    while result is not None:
        yield getattr(result, "id", "")
        for member in getattr(result, "results", None) or ():
            yield from _task_ids(member)
        result = result.parent
