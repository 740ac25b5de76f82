"""Cursors that send their statements through `sqlite.Session`, and can give up their snapshot.

A half-read cursor, as under `iterator()`, holds a snapshot of the database, and with one SQLite
does not wait for the write lock. So before a write is tried again, such a cursor reads the rest of
its rows into a temporary file, and serves them from there.
"""

from __future__ import annotations

import pickle
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Self
from weakref import finalize

from django_jobs.internals.sqlite import PlainCursor

if TYPE_CHECKING:
    from django_jobs.db.sqlite import Session


class Cursor(PlainCursor):
    session: Session
    # The rows that were read ahead.
    rest: Iterator[Any]

    def execute(self, query: str, params: Any = None) -> Self:
        self.session.run(query, params, partial(super().execute, query, params))
        if self.description:
            self.session.cursors.add(self)
        return self

    def executemany(self, query: str, param_list: Any) -> Self:
        if not self.connection.in_transaction:
            # Each row commits by itself, so there must be no reason for a second try.
            self.session.cursors.discard(self)
            self.session.release_cursors()
        # A second try needs the parameters again.
        self.session.run(query, None, partial(super().executemany, query, list(param_list)))
        return self

    def read_ahead(self) -> bool:
        """Move the rows that are left into a temporary file, and say whether there were any."""
        with suppress(sqlite3.ProgrammingError):  # The cursor is closed.
            if type(self) is Cursor and (rows := self.fetchmany(1000)):
                file, count = tempfile.TemporaryFile(), 0  # noqa: SIM115
                finalize(self, file.close)
                while rows:
                    pickle.dump(rows, file)
                    rows, count = self.fetchmany(1000), count + 1
                file.seek(0)
                self.rest = (row for _ in range(count) for row in pickle.load(file))
                self.__class__ = CursorReadAhead
                return True
        return False


class CursorReadAhead(Cursor):
    """What a cursor turns into until its next statement, so that all others fetch at full speed."""

    def execute(self, query: str, params: Any = None) -> Self:
        self.__class__ = Cursor  # type: ignore[assignment]
        return self.execute(query, params)

    def __next__(self) -> Any:
        return next(self.rest)

    def fetchone(self) -> Any:
        return next(self.rest, None)

    def fetchmany(self, size: int | None = None) -> list[Any]:
        return list(islice(self.rest, size or self.arraysize))

    def fetchall(self) -> list[Any]:
        return list(self.rest)
