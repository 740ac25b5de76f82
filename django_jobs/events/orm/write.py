"""One write: its transaction, and its rows before and after."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from operator import attrgetter
from typing import Self

from django.db import OperationalError, connections
from django.db.models import Model
from django.db.transaction import TransactionManagementError

from django_jobs.db.connection import write_transaction
from django_jobs.events.dispatch import Dispatcher, RowChange
from django_jobs.events.handlers import Handler
from django_jobs.events.orm.keys import Key
from django_jobs.events.orm.reading import Reader, Rows, reader
from django_jobs.events.orm.returning import commit_clause
from django_jobs.events.spool import pages
from django_jobs.internals.transactions import is_broken

# The rows of each watched model, by its label, which can be spooled where a class cannot.
type Snapshot = dict[str, Rows]


class Write:
    """Holds the rows still, compares them before and after, and fires these handlers.

    With multi-table inheritance, a row of `model` is part of records of its parents and children,
    so several models may be watching one write.
    """

    def __init__(self, model: type[Model], using: str, handlers: Sequence[Handler]) -> None:
        self.model = model
        self.using = using
        self.connection = connections[using]
        self.dispatcher = Dispatcher(handlers, using)
        self.readers: dict[str, Reader] = {}
        self.models = {handler.table: handler.model for handler in handlers}
        # Where user code may raise, the caller's transaction must outlive the write.
        self.has_savepoint = any(map(attrgetter("runs_user_code"), handlers))
        self.has_written = False

    @property
    def is_futile(self) -> bool:
        """Whether Django will refuse every statement. Which error it raises is then up to it."""
        return self.connection.needs_rollback and self.connection.in_atomic_block

    @contextmanager
    def transaction(self) -> Iterator[Self]:
        """The write's transaction, which ends by calling the inline handlers."""
        harmless = False
        try:
            with write_transaction(self.using, self.model._meta.db_table, self.has_savepoint):
                try:
                    yield self
                except Exception as error:
                    # Django refuses bad arguments without breaking the caller's transaction, so
                    # our block must not break it either.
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

    def reader(self, table: str) -> Reader:
        if table not in self.readers:
            self.readers[table] = reader(self.models[table], self.connection)
        return self.readers[table]

    def lock(self, keys: dict[type[Model], list[Key]]) -> Snapshot:
        """Lock and read the watched records of which these tables' rows are a part."""
        snapshot: Snapshot = {}
        for table, model in self.models.items():
            rows = snapshot[table] = {}
            for part, part_keys in keys.items():
                if issubclass(model, part):
                    rows.update(self.reader(table).read(part_keys, by=part))
        return snapshot

    def reread(self, keys: Mapping[str, Iterable[Key]]) -> Snapshot:
        """Read records after the write. All of them must be there."""
        self.has_written = True
        return {table: self.reader(table).read_written(list(keys[table])) for table in keys}

    def report(self, before: Snapshot, after: Snapshot, *, is_last: bool = False) -> None:
        """Fire for what differs. `is_last` says that the write ends with this one record."""
        self.has_written = True
        if is_last:
            self.dispatcher.commit_clause = partial(commit_clause, self.connection)
        for table in self.models:
            old, new, pk = before.get(table, {}), after.get(table, {}), self.reader(table).pk
            for page in pages((old | new).items()):
                self.fire(table, [(pk(row), old.get(key), new.get(key)) for key, row in page])

    def fire(self, table: str, rows: Iterable[RowChange]) -> None:
        self.dispatcher.dispatch(table, self.reader(table), rows)
