"""Telling the database's errors apart by their codes, since their text follows its language."""

import sqlite3

from django.db import DatabaseError, InterfaceError, OperationalError

from django_jobs.db.connection import current, drop_if_broken

# PostgreSQL's codes are text and MySQL's are numbers.

# MariaDB's 1020, a row that has changed since the snapshot, ends a transaction as a deadlock does.
_DEADLOCK = frozenset({"40P01", 1213, 1020})
_LOCK_TIMEOUT = frozenset({"55P03", 1205, 3572})
# A standby or a demoted primary, and a server whose disk is full.
_READ_ONLY = frozenset({"25006", 1290, 1792, 1836})
_FULL = frozenset({"53100", 1021, 1114})


def code_of(error: BaseException) -> str | int | None:
    """PostgreSQL's SQLSTATE or MySQL's error number, from an error that Django has wrapped."""
    cause = error.__cause__
    # The first name is psycopg 3's, and the second psycopg2's.
    if state := getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None):
        return str(state)
    return error.args[0] if error.args and type(error.args[0]) is int else None


def is_outage(error: BaseException) -> bool:
    """Whether the queue's database is away or takes no writes, or on SQLite, is locked."""
    if refuses_writes(error) or is_busy(error):
        return True
    return isinstance(error, OperationalError | InterfaceError) and drop_if_broken(current())


def refuses_writes(error: BaseException) -> bool:
    return isinstance(error, DatabaseError) and (
        code_of(error) in _READ_ONLY | _FULL or _sqlite_code(error) == sqlite3.SQLITE_FULL
    )


def is_busy(error: BaseException) -> bool:
    """Whether SQLite gave up waiting for its one write lock."""
    return isinstance(error, OperationalError) and _sqlite_code(error) == sqlite3.SQLITE_BUSY


def is_deadlock(error: BaseException) -> bool:
    return isinstance(error, OperationalError) and code_of(error) in _DEADLOCK


def is_lock_error(error: BaseException) -> bool:
    """Whether a statement gave up waiting for a lock, or was chosen to end a deadlock."""
    return isinstance(error, OperationalError) and (
        code_of(error) in _DEADLOCK | _LOCK_TIMEOUT
        or _sqlite_code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)
    )


def _sqlite_code(error: BaseException) -> int:
    """The primary result code, which is the low byte of the extended one."""
    return int(getattr(error.__cause__, "sqlite_errorcode", 0)) & 0xFF
