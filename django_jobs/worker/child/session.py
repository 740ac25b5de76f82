"""One job thread's connection to one database, kept fit for the next job.

Under CONN_MAX_AGE=0, each request gets a new session. A job gets one that is as good as new, but
without the cost of connecting: we watch what it does with the connection, and only clean up after
a job that may have left something there. Ordinary use of the ORM leaves nothing.
"""

from __future__ import annotations

import re
import select
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from time import monotonic, monotonic_ns
from typing import Any

from django.db import DataError, Error, IntegrityError, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.db.utils import DatabaseErrorWrapper

from django_jobs.db import sockets
from django_jobs.db.errors import refuses_writes
from django_jobs.db.sharing import MAX_AGE
from django_jobs.worker.shared_memory import SharedMemory

# Seconds. A hang-up this recent could still be on its way to us, so no check would be sure of it.
IN_FLIGHT = 0.001
# libpq's transaction statuses.
QUERY_IS_ACTIVE = 1
_IN_TRANSACTION = (2, 3)

_DATA_STATEMENT = re.compile(
    r"[\s(]*(/\*.*?\*/\s*)*(SELECT|INSERT|UPDATE|DELETE|WITH|SAVEPOINT|RELEASE|ROLLBACK TO)\b",
    re.IGNORECASE | re.DOTALL,
)
# What lets even such a statement change the session.
_STATEFUL = {
    "postgresql": ("advisory_lock", "set_config", "into temp", ";"),
    "mysql": ("get_lock", "@", ";"),
}
# See `db/repeated.py`. These stay from job to job, and change nothing for any other statement.
_OUR_PREPARED = tuple(f"{verb} django_jobs_" for verb in ("PREPARE", "EXECUTE", "DEALLOCATE"))
_FRAMEWORK = ("django.db.", "django_jobs.")
_ORM = ("django.db.models.sql.compiler", "django.db.backends.", "django_jobs.")


class Session:
    def __init__(self, alias: str, shared: SharedMemory) -> None:
        db: Any = connections[alias]
        self.db, self._shared = db, shared
        # The errors that the driver has raised during this job, and whether a connect was one.
        self.errors: deque[BaseException] = deque(maxlen=8)
        self.was_refused = False
        # The job has used the connection and then called `close_old_connections()`.
        self.was_set_aside = False
        self._may_have_state = False
        self._connected_at = 0
        self._pinged_at = self._checked_at = 0.0

        is_pooled, max_age = (
            db.settings_dict["OPTIONS"].get("pool"),
            db.settings_dict["CONN_MAX_AGE"],
        )
        self._must_be_fresh = max_age == 0 and not is_pooled
        ours = {
            "CONN_HEALTH_CHECKS": True,
            "CONN_MAX_AGE": MAX_AGE if self._must_be_fresh else max_age,
        }
        db.settings_dict = db.settings_dict | ours
        # Loading the project may have connected under the old settings.
        db.close()
        self._connect, self._ping, self._cursor = db.connect, db.is_usable, db.cursor
        db.connect, db.is_usable = self._connect_and_note, self._is_usable
        self._ensure_connection, db.ensure_connection = db.ensure_connection, self._note_direct_use
        self._close_if_old = db.close_if_unusable_or_obsolete
        db.close_if_unusable_or_obsolete = self._note_setting_aside
        db.wrap_database_errors = _NotingErrors(db, self.errors)
        db.execute_wrappers.insert(0, self._note_statement)
        if db.vendor == "postgresql":
            db.cursor = self._note_cursor

    def is_in_transaction(self) -> bool:
        db = self.db
        if db.in_atomic_block or db.connection is None:
            return bool(db.in_atomic_block)
        # Under autocommit, only the driver knows of a transaction that raw SQL began.
        if db.vendor == "postgresql":
            is_begun = _status(db.connection) in _IN_TRANSACTION
        else:
            is_begun = getattr(db.connection, "in_transaction", False)
        return is_begun or not db.autocommit

    def tidy(self) -> None:
        """Prepare for the next job, after one that used the connection and left no transaction."""
        db = self.db
        db.queries_log.clear()
        try:
            if db.connection is not None and not self._reset():
                db.close()
        except Error:
            self.close()
        self.errors.clear()
        db.health_check_done = db.errors_occurred = self.was_refused = self._may_have_state = False
        self.was_set_aside = False

    def close_if_stale(self) -> None:
        """While idle. Behind a full connection limit, the supervisor may need the place."""
        if self.db.connection is not None and self._is_stale():
            self.close()

    def cancel_query(self) -> None:
        """From another thread. PostgreSQL would run a query to its end after its client died."""

        def cancel(raw: Any) -> None:
            with suppress(Exception):
                if _status(raw) == QUERY_IS_ACTIVE:
                    raw.cancel()

        if self.db.vendor == "postgresql" and self.db.connection:
            # The server may be away, and then the request would block.
            thread = threading.Thread(target=cancel, args=[self.db.connection], daemon=True)
            thread.start()
            thread.join(0.5)

    def close(self) -> None:
        with suppress(Error):
            self.db.close()

    def _reset(self) -> bool:
        """Make the connection fit for another job, or return False if it must be closed."""
        db = self.db
        if self._is_stale() or any(map(refuses_writes, self.errors)):
            return False
        if db.vendor != "postgresql":
            if self._may_have_state or self.errors:
                with db.wrap_database_errors:
                    db.connection.rollback()
            return not (self._may_have_state and self._must_be_fresh)
        if _status(db.connection):
            return False
        if self._may_have_state and self._must_be_fresh:
            # A backend with a `close` of its own, such as a tenant's, remembers what it has set.
            if type(db).close is not BaseDatabaseWrapper.close:
                return False
            with db.wrap_database_errors, db.connection.cursor() as cursor:
                cursor.execute("DISCARD ALL")
            db.init_connection_state()
            connection_created.send(sender=type(db), connection=db)
        return True

    def _is_stale(self) -> bool:
        """Django sets `close_at` from CONN_MAX_AGE, and to the past for a pooled connection."""
        is_old = self.db.close_at is not None and monotonic() >= self.db.close_at
        return is_old or self._connected_at < self._shared.outage[0]

    def _connect_and_note(self) -> None:
        self._connected_at = monotonic_ns()
        try:
            self._connect()
        except self.db.Database.OperationalError:
            self.was_refused = True
            raise
        sockets.keep_alive(self.db)
        # What the project sets on each new connection is meant to stay.
        self._may_have_state = False

    def _is_usable(self) -> bool:
        """Django asks this at a job's first query. A ping each time would double a quick job."""
        db, now = self.db, monotonic()
        if db.health_check_done:
            return bool(self._ping())
        # A transaction that an earlier job began behind our back would swallow this one's writes.
        if self._connected_at < self._shared.outage[0] or self.is_in_transaction():
            return False
        if now - self._checked_at < IN_FLIGHT and now - self._pinged_at < 1:
            return True
        if db.vendor == "postgresql" and now - self._pinged_at < 1:
            self._checked_at = now
            # A server that hangs up makes the socket readable.
            with suppress(Exception):
                if not select.select([db.connection.fileno()], [], [], 0)[0]:
                    return True
        if is_usable := bool(self._ping()):
            self._pinged_at = self._checked_at = monotonic()
        return is_usable

    def _note_setting_aside(self) -> None:
        """Django clears `health_check_done` here, which is how we know of a connection's use."""
        self.was_set_aside |= self.db.health_check_done
        self._close_if_old()

    def _note_statement(self, execute: Callable[..., Any], sql: Any, *details: Any) -> Any:
        if not self._may_have_state and _may_change_session(sql, self.db.vendor):
            self._may_have_state = True
        return execute(sql, *details)

    def _note_direct_use(self) -> None:
        """A job asks for the connection itself in order to use the driver, where we see nothing."""
        is_direct = not sys._getframe(1).f_globals.get("__name__", "").startswith(_FRAMEWORK)
        if is_direct:
            self.db.close_if_health_check_failed()
        self._ensure_connection()
        self._may_have_state |= is_direct

    def _note_cursor(self) -> Any:
        """On PostgreSQL any function may change the session, so hand-written SQL always counts."""
        cursor = self._cursor()
        if not sys._getframe(1).f_globals.get("__name__", "").startswith(_ORM):
            self._may_have_state = True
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


def _may_change_session(sql: object, vendor: str) -> bool:
    if not isinstance(sql, str):
        return True
    if sql.startswith(_OUR_PREPARED):
        return False
    if not _DATA_STATEMENT.match(sql):
        # This is how `atomic()` begins on SQLite. A transaction that stays open is found anyway.
        return not (vendor == "sqlite" and sql.startswith("BEGIN"))
    text = sql.lower().rstrip("; \n")
    # Our own statements set things only for their transaction.
    return any(word in text for word in _STATEFUL.get(vendor, ())) and "django_jobs_" not in text


def _status(raw: Any) -> int:
    """libpq's transaction status, which is 0 for a connection that is idle and sound."""
    return int((getattr(raw, "pgconn", None) or raw.info).transaction_status)
