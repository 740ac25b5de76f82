"""Noting what a job does with a connection, by replacing methods of Django's connection object.

Only that one object is changed, and only in a worker's child. `worker/child/session.py` decides
from these notes how much cleaning up the next job needs.
"""

from __future__ import annotations

import re
import sys
from collections import deque
from collections.abc import Callable
from functools import lru_cache, partial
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
_FRAMEWORK = ("django.db.", "django_jobs.")
_ORM = ("django.db.models.sql.compiler", "django.db.backends.", "django_jobs.")


class Usage:
    def __init__(
        self, db: Any, is_usable: Callable[[], bool], on_connect: Callable[[Any], None]
    ) -> None:
        """`is_usable` takes the place of Django's health check, which stays at hand as `ping`."""
        self.db, self._on_connect = db, on_connect
        # The errors that the driver has raised during this job, and whether a connect was one.
        self.errors: deque[BaseException] = deque(maxlen=8)
        self.was_refused = False
        # The job has used the connection and then called `close_old_connections()`.
        self.was_set_aside = False
        # The job may have left a setting, a lock or a temporary table in the session.
        self.may_have_state = False
        self.connected_at = 0
        # Clears Django's own notes. It is called for every job, and costs no Python frame.
        self.clear_flags = partial(vars(db).update, health_check_done=False, errors_occurred=False)

        self.ping, db.is_usable = db.is_usable, is_usable
        self._connect, db.connect = db.connect, self._connect_and_note
        self._ensure_connection, db.ensure_connection = db.ensure_connection, self._note_direct_use
        self._close_if_old = db.close_if_unusable_or_obsolete
        db.close_if_unusable_or_obsolete = self._note_setting_aside
        db.wrap_database_errors = _NotingErrors(db, self.errors)
        db.execute_wrappers.insert(0, self._note_statement)
        if db.vendor == "postgresql":
            self._cursor, db.cursor = db.cursor, self._note_cursor

    def _connect_and_note(self) -> None:
        self.connected_at = monotonic_ns()
        try:
            self._connect()
        except self.db.Database.OperationalError:
            self.was_refused = True
            raise
        self._on_connect(self.db)
        # What the project sets on each new connection is meant to stay.
        self.may_have_state = False

    def _note_setting_aside(self) -> None:
        """Django clears `health_check_done` here, which is how we know of a connection's use."""
        self.was_set_aside |= self.db.health_check_done
        self._close_if_old()

    def _note_statement(self, execute: Callable[..., Any], sql: Any, *details: Any) -> Any:
        if not self.may_have_state:
            is_short = type(sql) is str and len(sql) < _SHORT
            judge = _remembered if is_short else _may_change_session
            self.may_have_state = judge(sql, self.db.vendor)
        return execute(sql, *details)

    def _note_direct_use(self) -> None:
        """A job asks for the connection itself in order to use the driver, where we see nothing."""
        is_direct = not sys._getframe(1).f_globals.get("__name__", "").startswith(_FRAMEWORK)
        if is_direct:
            self.db.close_if_health_check_failed()
        self._ensure_connection()
        self.may_have_state |= is_direct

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


_remembered = lru_cache(500)(_may_change_session)
