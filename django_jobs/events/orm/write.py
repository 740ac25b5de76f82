"""One write: its transaction, its rows before and after, and the events that follow."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

from django.db import OperationalError, connections, transaction
from django.db.models import Model
from django.db.transaction import TransactionManagementError

from django_jobs.api import conf, contexts, current_job
from django_jobs.api.calls import Call
from django_jobs.db.connection import write_transaction
from django_jobs.engine import enqueue
from django_jobs.events import payloads
from django_jobs.events.handlers import Handler
from django_jobs.events.orm import records
from django_jobs.events.orm.records import Row, Rows, Spool
from django_jobs.models.base import alias
from django_jobs.serialization.event import Action, Event

# Rows by their model's label, which can be spooled where a class cannot.
Snapshot = dict[str, Rows]


class Write:
    """Holds the rows still, compares them before and after, and fires these handlers."""

    def __init__(self, model: type[Model], using: str, handlers: Sequence[Handler]) -> None:
        self.model = model
        self.using = using
        self.connection = connections[using]
        self.handlers = handlers
        self.models = {handler.table: handler.model for handler in handlers}
        # Where user code may raise, the caller's transaction must outlive the write.
        self.has_savepoint = any(handler.runs_user_code for handler in handlers)
        self.has_written = self._is_last = False
        self._waiting: Spool[list[Call]] | None = None
        self._inline: Spool[list[tuple[int, Event]]] = Spool()

    @contextmanager
    def transaction(self) -> Iterator[Self]:
        harmless = False
        try:
            with write_transaction(self.using, self.model._meta.db_table, self.has_savepoint):
                try:
                    yield self
                except Exception as error:
                    # Django refuses bad arguments without breaking the caller's transaction.
                    broken = isinstance(error, OperationalError) or records.is_broken(
                        self.connection
                    )
                    harmless = not (broken or self.has_written or self.has_savepoint)
                    raise
                for chunk in self._inline:
                    for index, event in chunk:
                        _call_inline(self.handlers[index], event)
                if self.has_savepoint and records.is_broken(self.connection):
                    raise TransactionManagementError(
                        f"The write to {self.model._meta.label} was undone, because a handler went "
                        "on after a database error. Give the query that may fail its own atomic()."
                    )
        finally:
            if harmless:
                self.connection.needs_rollback = False

    def lock(self, keys: dict[type[Model], list[Any]]) -> Snapshot:
        """The watched records of which these tables' rows are a part."""
        snapshot: Snapshot = {}
        for table, model in self.models.items():
            rows = snapshot[table] = {}
            for part, part_keys in keys.items():
                if issubclass(model, part):
                    rows.update(records.reader(model, self.connection).read(part_keys, by=part))
        return snapshot

    def reread(self, keys: dict[str, Any]) -> Snapshot:
        self.has_written = True
        return {
            table: records.reader(self.models[table], self.connection).read(list(pks), lock=False)
            for table, pks in keys.items()
        }

    def report(self, before: Snapshot, after: Snapshot, *, is_last: bool = False) -> None:
        """`is_last` says that this is one record, and that the write ends with it."""
        self.has_written, self._is_last = True, is_last
        for table in self.models:
            old, new = before.get(table, {}), after.get(table, {})
            for pks in records.chunks(old | new):
                self.fire(table, [(pk, old.get(pk), new.get(pk)) for pk in pks])

    def fire(self, table: str, rows: Iterable[tuple[Any, Row | None, Row | None]]) -> None:
        reader = records.reader(self.models[table], self.connection)
        calls, inline, captured = [], [], None
        for pk, old, new in rows:
            action: Action = "create" if old is None else "delete" if new is None else "update"
            changes = reader.changes(old, new) if old and new else {}
            for handler in self.handlers:
                if handler.action != action or handler.table != table:
                    continue
                if old and new and handler.fields.isdisjoint(changes):
                    continue
                seen = {n: pair for n, pair in changes.items() if n not in handler.ignored}
                data = reader.values(new or old or ())
                event = Event(action, handler.label, pk, data, seen, (), self.using)
                if handler.when and not handler.when(event):
                    continue
                if not handler.job:
                    inline.append((self.handlers.index(handler), event))
                    continue
                if captured is None:
                    captured = contexts.capture(conf.get().contexts)
                calls.append(payloads.prepare(handler.job, event, handler.omitted, captured))
        if inline:
            self._inline.append(inline)
        if calls:
            self._enqueue(calls)

    def _enqueue(self, calls: list[Call]) -> None:
        if self.using != alias():
            self._enqueue_on_commit(calls)
        else:
            is_last = self._is_last and not self._inline
            then = records.commit_clause(self.connection) if is_last else ""
            enqueue.for_write(calls, self.connection, then)

    def _enqueue_on_commit(self, calls: list[Call]) -> None:
        if self._waiting is None:
            waiting: Spool[list[Call]] = Spool()

            def enqueue_events() -> None:
                enqueue.many(call for chunk in waiting for call in chunk)

            # The write is committed by then, so an error is logged rather than raised at it.
            transaction.on_commit(enqueue_events, using=self.using, robust=True)
            self._waiting = waiting
        self._waiting.append(calls)


def _call_inline(handler: Handler, event: Event) -> None:
    trail = (*current_job.trail.get(), handler.name)
    if len(trail) > current_job.MAX_HOPS:
        raise RecursionError(current_job.describe_loop(trail))
    token = current_job.trail.set(trail)
    try:
        handler.function(event)
    finally:
        current_job.trail.reset(token)
