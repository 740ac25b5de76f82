"""One write: its transaction, its rows before and after, and the events that follow."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

from django.db import OperationalError, connections
from django.db.models import Model
from django.db.transaction import TransactionManagementError

from django_jobs.db.connection import write_transaction
from django_jobs.events.dispatch import Dispatcher, RowChange
from django_jobs.events.handlers import Handler
from django_jobs.events.orm.reading import Rows, is_broken, reader
from django_jobs.events.orm.returning import commit_clause
from django_jobs.events.spool import pages

# Rows by their model's label, which can be spooled where a class cannot.
Snapshot = dict[str, Rows]


class Write:
    """Holds the rows still, compares them before and after, and fires these handlers."""

    def __init__(self, model: type[Model], using: str, handlers: Sequence[Handler]) -> None:
        self.model = model
        self.using = using
        self.connection = connections[using]
        self.dispatcher = Dispatcher(handlers, using)
        self.models = {handler.table: handler.model for handler in handlers}
        # Where user code may raise, the caller's transaction must outlive the write.
        self.has_savepoint = any(handler.runs_user_code for handler in handlers)
        self.has_written = False

    @contextmanager
    def transaction(self) -> Iterator[Self]:
        harmless = False
        try:
            with write_transaction(self.using, self.model._meta.db_table, self.has_savepoint):
                try:
                    yield self
                except Exception as error:
                    # Django refuses bad arguments without breaking the caller's transaction.
                    broken = isinstance(error, OperationalError) or is_broken(self.connection)
                    harmless = not (broken or self.has_written or self.has_savepoint)
                    raise
                self.dispatcher.finish()
                if self.has_savepoint and is_broken(self.connection):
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
                    rows.update(reader(model, self.connection).read(part_keys, by=part))
        return snapshot

    def reread(self, keys: dict[str, Any]) -> Snapshot:
        self.has_written = True
        return {
            table: reader(self.models[table], self.connection).read(list(pks), lock=False)
            for table, pks in keys.items()
        }

    def report(self, before: Snapshot, after: Snapshot, *, is_last: bool = False) -> None:
        """`is_last` says that this is one record, and that the write ends with it."""
        self.has_written = True
        if is_last:
            self.dispatcher.commit_clause = partial(commit_clause, self.connection)
        for table in self.models:
            old, new = before.get(table, {}), after.get(table, {})
            for pks in pages(old | new):
                self.fire(table, [(pk, old.get(pk), new.get(pk)) for pk in pks])

    def fire(self, table: str, rows: Iterable[RowChange]) -> None:
        self.dispatcher.dispatch(table, reader(self.models[table], self.connection), rows)
