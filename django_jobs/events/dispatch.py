"""Turning the rows that a write changed into jobs and inline calls.

`events/orm/` finds out how each record was stored before and after a write, and hands those pairs
to a `Dispatcher`, a page at a time, inside the write's transaction. The dispatcher builds an
`Event` for each handler that the change concerns. Jobs are inserted at once, so that they commit
with the write, and so are the timers that it moves. Inline handlers wait until the write's last
statement has run.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Protocol

from django.db import connections, transaction

from django_jobs.api import conf, contexts, current_job, middleware
from django_jobs.api.calls import Call
from django_jobs.db.connection import write_transaction
from django_jobs.engine import enqueue
from django_jobs.events import payloads, suppression, timers
from django_jobs.events.handlers import Handler
from django_jobs.events.moments import is_same_date
from django_jobs.events.spool import Spool
from django_jobs.models.base import alias
from django_jobs.serialization.event import Action, Event

# A record as the database's driver returns it.
type RawRow = tuple[Any, ...]
# A primary key, with its row before the write (None if created) and after it (None if deleted).
type RowChange = tuple[Any, RawRow | None, RawRow | None]


class Decoder(Protocol):
    """Gives a model's raw rows their Python values, by attname."""

    def values(self, row: RawRow) -> dict[str, Any]: ...

    def changes(self, old: RawRow, new: RawRow) -> dict[str, tuple[Any, Any]]: ...


class Dispatcher:
    """Fires these handlers for one write to the database `using`."""

    def __init__(self, handlers: Sequence[Handler], using: str) -> None:
        self.handlers = handlers
        self.using = using
        # The write sets this before its last page. It gives SQL that ends the transaction, and
        # that may share the round trip of the very last statement.
        self.commit_clause: Callable[[], str] | None = None
        self._after_commit: Spool[list[Call]] | None = None
        self._dated_after_commit: Spool[list[tuple[int, Any]]] | None = None
        self._inline: Spool[list[tuple[int, Event]]] = Spool()

    def dispatch(self, table: str, decoder: Decoder, rows: Iterable[RowChange]) -> None:
        """Fire for a page of records of the concrete model whose lower-case label is `table`."""
        calls, inline, dated, captured = [], [], [], None
        for pk, old, new in rows:
            action: Action = "create" if old is None else "delete" if new is None else "update"
            changes = decoder.changes(old, new) if old and new else {}
            for handler in self.handlers:
                if handler.action != action or handler.table != table:
                    continue
                if old and new and handler.fields.isdisjoint(changes):
                    continue
                if handler.timer:
                    if not (changes and is_same_date(*changes[handler.rule.attname])):
                        dated.append(timers.Dated(handler, pk, decoder.values(new) if new else {}))
                    continue
                seen = {n: pair for n, pair in changes.items() if n not in handler.ignored}
                data = decoder.values(new or old or ())
                event = Event(action, handler.label, pk, data, seen, (), self.using)
                if handler.when and not handler.when(event):
                    continue
                if not handler.job:
                    inline.append((self.handlers.index(handler), event))
                    continue
                if captured is None:
                    captured = contexts.capture(conf.get().contexts)
                trail = current_job.trail.get()
                calls.append(payloads.prepare(handler.job, event, handler.omitted, captured, trail))
        if dated and self.using != alias():
            self._move_timers_on_commit(dated)
        elif dated:
            calls += timers.move(dated, self.using, may_fire_now=not suppression.is_silent())
        if inline:
            self._inline.append(inline)
        if calls:
            self._enqueue(calls)

    def finish(self) -> None:
        """Call the inline handlers. The write is complete, and its transaction is still open."""
        for page in self._inline:
            for index, event in page:
                _call_inline(self.handlers[index], event)

    def _enqueue(self, calls: list[Call]) -> None:
        if self.using != alias():
            self._enqueue_on_commit(calls)
        else:
            then = self.commit_clause() if self.commit_clause and not self._inline else ""
            enqueue.for_write(calls, connections[self.using], then)

    def _enqueue_on_commit(self, calls: list[Call]) -> None:
        if self._after_commit is None:
            waiting: Spool[list[Call]] = Spool()

            def enqueue_events() -> None:
                enqueue.many(call for page in waiting for call in page)

            # The write is committed by then, so an error is logged rather than raised at it.
            transaction.on_commit(enqueue_events, using=self.using, robust=True)
            self._after_commit = waiting
        self._after_commit.append(calls)

    def _move_timers_on_commit(self, dated: list[timers.Dated]) -> None:
        """The records are read again then, since a later write may have got there first."""
        if self._dated_after_commit is None:
            waiting: Spool[list[tuple[int, Any]]] = Spool()
            may_fire_now = not suppression.is_silent()
            # The commit may come after the writer has left its tenant.
            active = conf.get().contexts
            layers = contexts.layers(active, contexts.capture(active))

            def move_page(page: list[tuple[int, Any]]) -> None:
                for index in {index for index, _ in page}:
                    pks = [pk for other, pk in page if other == index]
                    with write_transaction():
                        records = timers.reread(self.handlers[index], pks, self.using)
                        enqueue.many(timers.move(records, self.using, may_fire_now=may_fire_now))

            def move_timers() -> None:
                for page in waiting:
                    middleware.within(layers, partial(move_page, page))

            transaction.on_commit(move_timers, using=self.using, robust=True)
            self._dated_after_commit = waiting
        self._dated_after_commit.append([(self.handlers.index(d.handler), d.pk) for d in dated])


def _call_inline(handler: Handler, event: Event) -> None:
    trail = (*current_job.trail.get(), handler.name)
    if len(trail) > current_job.MAX_HOPS:
        raise RecursionError(current_job.describe_loop(trail))
    token = current_job.trail.set(trail)
    try:
        handler.function(event)
    finally:
        current_job.trail.reset(token)
