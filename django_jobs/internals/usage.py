"""Noting what a job does with a connection, by replacing methods of Django's connection object.

Only that one object is changed, and only in a worker's child. `worker/child/session.py` decides
from these notes how much cleaning up the next job needs.
"""

import re
import sys
from collections import deque
from collections.abc import Callable
from operator import attrgetter
from time import monotonic_ns
from typing import Any

from django.db import DataError, Error, IntegrityError
from django.db.utils import DatabaseErrorWrapper

_DATA_STATEMENT = re.compile(
    r"[\s(]*(/\*.*?\*/\s*)*(SELECT|INSERT|UPDATE|DELETE|WITH|SAVEPOINT|RELEASE|ROLLBACK TO)\b",
    re.IGNORECASE | re.DOTALL,
)
# What lets even such a statement change the session.
_STATEFUL = {
    "postgresql": ("advisory_lock", "set_config", "into temp", ";"),
    "mysql": ("get_lock", "@", ";"),
}
# Our notifications and prepared statements, which change nothing for any other statement.
_OURS = tuple(f"{verb} django_jobs" for verb in ("NOTIFY", "PREPARE", "EXECUTE", "DEALLOCATE"))
# Jobs send the same statements again and again, so the verdicts on short ones are kept.
_SHORT = 5000
_MOST_KEPT = 500
_NEVER = 2**62
_FRAMEWORK = ("django.db.", "django_jobs.")
_ORM = ("django.db.models.sql.compiler", "django.db.backends.", "django_jobs.")


class Usage:
    def __init__(
        self, db: Any, is_usable: Callable[[], bool], on_connect: Callable[[Any], None]
    ) -> None:
        """`is_usable` takes the place of Django's health check at a job's first query."""
        self.db, self._is_usable, self._on_connect = db, is_usable, on_connect
        # The job has connected or has had the connection checked, as its first query does.
        self.was_used = False
        # The errors that the driver has raised during this job, and whether a connect was one.
        self.errors: deque[BaseException] = deque(maxlen=8)
        self.was_refused = False
        # The job may have left a setting, a lock or a temporary table in the session.
        self.may_have_state = False
        # By `monotonic_ns()`. A connection from a pool is too old at once.
        self.connected_at, self.expires_at = 0, _NEVER
        # The driver's transaction status, which is false for a connection that is idle and sound.
        self.status = _status_reader(db)
        self._stateless: set[str] = set()

        self.ping, db.is_usable = db.is_usable, self._check_health
        self._connect, db.connect = db.connect, self._connect_and_note
        self._ensure_connection, db.ensure_connection = db.ensure_connection, self._note_direct_use
        db.wrap_database_errors = _NotingErrors(db, self.errors)
        db.execute_wrappers.insert(0, self._note_statement)
        if db.vendor == "postgresql":
            self._cursor, db.cursor = db.cursor, self._note_cursor

    def clear(self) -> None:
        """Forget the last job, and have Django forget it too."""
        self.db.health_check_done = self.db.errors_occurred = False
        self.db.queries_log.clear()
        self.errors.clear()
        self.was_used = self.was_refused = self.may_have_state = False

    def clear_if_ordinary(self, now: int) -> bool:
        """`clear`, if the job has left nothing to see to. Returns whether that was so."""
        db = self.db
        if self.may_have_state or self.errors or db.queries_log or not db.autocommit:
            return False
        if db.connection is None or self.status(db.connection) or now >= self.expires_at:
            return False
        self.was_used = db.health_check_done = False
        return True

    def _check_health(self) -> bool:
        check = self.ping if self.was_used else self._is_usable
        self.was_used = True
        return bool(check())

    def _connect_and_note(self) -> None:
        self.was_used, self.connected_at = True, monotonic_ns()
        try:
            self._connect()
        except self.db.Database.OperationalError:
            self.was_refused = True
            raise
        finally:
            self.expires_at = int(self.db.close_at * 1e9) if self.db.close_at else _NEVER
        self._on_connect(self.db)
        # What the project sets on each new connection is meant to stay.
        self.may_have_state = False

    def _note_statement(self, execute: Callable[..., Any], sql: Any, *details: Any) -> Any:
        if not (self.may_have_state or (type(sql) is str and sql in self._stateless)):
            self.may_have_state = _may_change_session(sql, self.db.vendor)
            if not self.may_have_state and len(sql) < _SHORT:
                if len(self._stateless) >= _MOST_KEPT:
                    self._stateless.clear()
                self._stateless.add(sql)
        return execute(sql, *details)

    def _note_direct_use(self) -> None:
        """A job asks for the connection itself in order to use the driver, where we see nothing."""
        if sys._getframe(1).f_globals.get("__name__", "").startswith(_FRAMEWORK):
            self._ensure_connection()
        else:
            self.db.close_if_health_check_failed()
            self._ensure_connection()
            self.may_have_state = True

    def _note_cursor(self) -> Any:
        """On PostgreSQL any function may change the session, so hand-written SQL always counts."""
        cursor = self._cursor()
        if not sys._getframe(1).f_globals.get("__name__", "").startswith(_ORM):
            self.may_have_state = True
        return cursor


class _NotingErrors(DatabaseErrorWrapper):
    """Django's `errors_occurred` will not do, since a rollback or a reconnect clears it."""

    def __init__(self, db: Any, errors: deque[BaseException]) -> None:
        super().__init__(db)
        self._errors = errors

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        if kind is None:
            return
        try:
            super().__exit__(kind, error, traceback)
        except Error as wrapped:
            if not isinstance(wrapped, DataError | IntegrityError):
                self._errors.append(wrapped)
            raise


def _status_reader(db: Any) -> Callable[[Any], int]:
    if db.vendor != "postgresql":
        return lambda raw: getattr(raw, "in_transaction", False)
    is_psycopg2 = db.Database.__name__ == "psycopg2"
    return attrgetter(f"{'info' if is_psycopg2 else 'pgconn'}.transaction_status")


def _may_change_session(sql: object, vendor: str) -> bool:
    if not isinstance(sql, str):
        return True
    if sql.startswith(_OURS):
        return False
    if not _DATA_STATEMENT.match(sql):
        # This is how `atomic()` begins on SQLite. A transaction that stays open is found anyway.
        return not (vendor == "sqlite" and sql.startswith("BEGIN"))
    text = sql.lower().rstrip("; \n")
    # Our own statements set things only for their transaction.
    return any(word in text for word in _STATEFUL.get(vendor, ())) and "django_jobs_" not in text
