"""Letting the project's transactions share a SQLite file with workers.

A SQLite transaction that reads and then writes fails at once with "database is locked" if anyone
else has written in between, and a worker writes all the time. Beginning every transaction with the
write lock would prevent that, but would make those that only read wait for each other.

So a transaction begins without the lock, and its reads are noted. If SQLite refuses its first
write, it is begun again with the lock, and the reads are repeated. Where they give the same rows,
the transaction might as well have begun now, and it goes on. Where they do not, it is about to act
on stale data, and gets SQLite's error as it would have without us. Isolation stays serializable.

That leaves real conflicts over a row. To spare them too, the lock is taken before reading where a
write is expected: in a job, in a POST or its kin while jobs run, and for `select_for_update()`.

A project that sets `transaction_mode` itself gets none of this.
"""

import hashlib
import re
import sqlite3
from collections.abc import Callable
from contextlib import closing
from copy import copy
from datetime import UTC, datetime
from functools import partial
from typing import Any
from weakref import WeakSet

from django.db.backends.signals import connection_created
from django.dispatch import receiver

from django_jobs.api import current_job
from django_jobs.db.sqlite_cursors import Cursor
from django_jobs.db.sqlite_requests import request
from django_jobs.internals import sqlite as backend
from django_jobs.models.base import alias

# It bounds memory. A transaction that has read so often takes the lock, and notes no more.
MAX_READS = 20_000

_ARE_JOBS_RUNNING = """
    SELECT EXISTS (SELECT 1 FROM django_jobs_worker)
       AND EXISTS (SELECT 1 FROM django_jobs_job WHERE state IN ('queued', 'running'))
"""
# It needs the write lock but no table, and at most gives a free page back to the file system.
_HARMLESS_WRITE = "PRAGMA incremental_vacuum(1)"
_READS = re.compile(
    r"(?:[\s(]|--[^\n]*+|/\*.*?\*/)*+"
    r"(?:SELECT|VALUES|WITH(?!.*\b(?:INSERT|UPDATE|DELETE|REPLACE\s+INTO)\b))",
    re.IGNORECASE | re.DOTALL,
)
_TABLES = re.compile(r'\b(?:FROM|JOIN)\s+"?(\w+)', re.IGNORECASE)
_RANDOM = re.compile(r"\bRAND(?:OM)?\(\)", re.IGNORECASE)


class Session:
    """Follows one connection's statements, to begin its transactions again where needed."""

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.driver: sqlite3.Connection = connection.connection
        # Those that may have rows left to give.
        self.cursors: WeakSet[Cursor] = WeakSet()
        # The transaction that Django began, until its first write.
        self.transaction: Transaction | None = None

    def cursor(self, name: str | None = None) -> Any:
        if self.connection.connection is not self.driver:
            # Django has connected anew, and another receiver of its signal runs before ours.
            return backend.usual_cursor(self.connection, name)
        cursor = self.driver.cursor(Cursor)
        cursor.session = self
        return cursor

    def run(self, sql: str, params: Any, execute: Callable[[], Any]) -> None:
        if not self.driver.in_transaction:
            self.transaction = None
            if sql == "BEGIN":
                self._begin(execute)
            else:
                self._run_alone(execute)
        elif not self.transaction:
            execute()
        elif self.transaction.run(sql, params, execute):
            self.transaction, request.has_written = None, True

    def _begin(self, execute: Callable[[], Any]) -> None:
        transaction = Transaction(self)
        is_post = request.route and request.may_write
        if current_job.running.get() or (is_post and self._are_jobs_running()):
            try:
                self._run_alone(partial(self.driver.execute, "BEGIN IMMEDIATE"))
                transaction.has_lock = True
            except sqlite3.OperationalError as error:
                # The lock was only a precaution, and this may turn out to be a reader.
                if not _is_busy(error):
                    raise
        if not transaction.has_lock:
            execute()
        self.transaction = transaction

    def _are_jobs_running(self) -> bool:
        try:
            return bool(self.driver.execute(_ARE_JOBS_RUNNING).fetchall()[0][0])
        except sqlite3.OperationalError as error:
            # Either somebody is writing, or `migrate` has yet to make our tables.
            return _is_busy(error)

    def _run_alone(self, execute: Callable[[], Any]) -> None:
        try:
            execute()
        except sqlite3.OperationalError as error:
            if not (_is_busy(error) and self.release_cursors()):
                raise
            execute()

    def release_cursors(self) -> bool:
        """Read half-read cursors ahead, and say whether there were any."""
        return sum(cursor.read_ahead() for cursor in list(self.cursors)) > 0


class Transaction:
    """What a transaction has done before its first write."""

    def __init__(self, session: Session) -> None:
        self.session, self.driver = session, session.driver
        self.has_lock = self.wants_lock = False
        # Its snapshot is gone and what it read may have changed, so it must never write.
        self.is_stale = False
        self.reads: list[tuple[str, Any]] = []
        self.savepoints: list[str] = []

    def run(self, sql: str, params: Any, execute: Callable[[], Any]) -> bool:
        """Execute a statement, and say whether it was a write."""
        if sql.startswith(("SAVEPOINT", "RELEASE", "ROLLBACK TO")):
            execute()
            self.savepoints += [] if self.has_lock else [sql]
        elif sql.startswith(("PRAGMA", "EXPLAIN")):
            execute()
        elif _READS.match(sql):
            if not self.has_lock and (self.wants_lock or len(self.reads) >= MAX_READS):
                self._take_lock()
            execute()
            self.reads += [] if self.has_lock else [(sql, copy(params))]
        else:
            self._write(execute)
            return True
        return False

    def _take_lock(self) -> None:
        """By way of a write, since only its refusal proves that a rollback would undo nothing.

        There may have been writes that we did not note: through the driver's own connection, or
        by a statement that failed half way.
        """
        self._write(lambda: self.driver.execute(_HARMLESS_WRITE).fetchall())
        self.has_lock = True

    def _write(self, execute: Callable[[], Any]) -> None:
        if self.is_stale:
            raise _busy()
        try:
            execute()
            return
        except sqlite3.OperationalError as error:
            if self.has_lock or not _is_busy(error):
                raise
            # With no snapshot held, SQLite has already waited for as long as the project allows.
            if not (self.reads or self.session.release_cursors()):
                raise
        self._begin_again()
        execute()

    def _begin_again(self) -> None:
        """Trade the snapshot for the write lock. Raises if what was read has changed."""
        now = f"'{datetime.now(UTC):%Y-%m-%d %H:%M:%S.%f}'"
        # Workers change the queue all the time, and we lock before any read that a write rests on.
        reads = [read for read in self.reads if not _is_of_queue(read[0])]
        before = [self._digest(*read, now) for read in reads]
        self.session.release_cursors()
        self.is_stale = True
        self.driver.execute("ROLLBACK")
        try:
            self.driver.execute("BEGIN IMMEDIATE")
        finally:
            # Even after an error, Django must find the transaction and savepoints that it opened.
            for sql in ([] if self.driver.in_transaction else ["BEGIN"]) + self.savepoints:
                self.driver.execute(sql)
        if any(self._digest(*read, now) != seen for read, seen in zip(reads, before, strict=True)):
            raise _busy()
        self.is_stale, self.has_lock = False, True

    def _digest(self, sql: str, params: Any, now: str) -> bytes:
        """A hash of the rows that a read gives, with the clock and chance held still."""
        sql = _RANDOM.sub("(0 + 0)", sql).replace("'NOW'", now)
        digest = hashlib.blake2b()
        with closing(self.driver.cursor(backend.PlainCursor)) as cursor:
            for row in cursor.execute(sql, params):
                digest.update(repr(row).encode())
        return digest.digest()


@receiver(connection_created)
def _share_with_workers(connection: Any, **kwargs: Any) -> None:
    if connection.vendor != "sqlite":
        return
    # The watch may be left from before a reconnect.
    backend.unwatch_locking_reads(connection)
    is_left_alone = connection.is_in_memory_db() or backend.has_transaction_mode(connection)
    if is_left_alone or connection.alias != alias():
        return
    connection.django_jobs_session = Session(connection)
    backend.replace_cursors(connection, connection.django_jobs_session.cursor)
    backend.watch_locking_reads(connection, _ask_for_lock)


def _ask_for_lock(connection: Any) -> None:
    session = getattr(connection, "django_jobs_session", None)
    if request.may_write and session and session.transaction:
        session.transaction.wants_lock = True


def _is_of_queue(sql: str) -> bool:
    return all(table.startswith("django_jobs_") for table in _TABLES.findall(sql) or [""])


def _is_busy(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


def _busy() -> sqlite3.OperationalError:
    error = sqlite3.OperationalError("database is locked")
    error.sqlite_errorcode, error.sqlite_errorname = sqlite3.SQLITE_BUSY, "SQLITE_BUSY"
    error.add_note("Another connection changed what this transaction had read.")
    return error
