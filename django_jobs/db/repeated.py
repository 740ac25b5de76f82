"""Statements that a project's own connection sends again and again: enqueues, steps and signals.

PostgreSQL takes longer to plan these than to run them, so a session that keeps sending one prepares
it. Unlike those of `prepared`, the session is not ours. None of its settings is changed, and its
statements may be gone at any time. So nothing is prepared or executed inside a transaction, which
that error would end.
"""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from django.db import Error
from django.db.backends.signals import connection_created
from django.dispatch import receiver

from django_jobs.db import connection, sessions
from django_jobs.db.prepared import LIFE, preparation
from django_jobs.utils.text import digest

# How often a session sends a statement before preparing it is likely to pay.
WORTH_IT = 20
# The statement is gone, or a migration has changed the type of its result.
_UNUSABLE = ("26000", "0A000")


@dataclass
class _Statement:
    uses: int = 0
    # Empty unless it is prepared.
    name: str = ""
    seconds: float = 0
    is_behind_pooler: bool = False


_sessions: WeakKeyDictionary[Any, dict[str, _Statement]] = WeakKeyDictionary()


def run(sql: str, params: Sequence[Any]) -> int:
    """All that varies must be in `params`, of which there is at least one."""
    with connection.current().cursor() as cursor:
        execute(cursor, sql, params)
        return int(cursor.rowcount)


def fetch(sql: str, params: Sequence[Any]) -> list[Any]:
    with connection.current().cursor() as cursor:
        execute(cursor, sql, params)
        return list(cursor.fetchall())


def execute(cursor: Any, sql: str, params: Sequence[Any], reads: bool = True) -> None:
    """The plan of a statement that `reads` a table can go stale, so it is renewed."""
    if statement := _prepared(cursor, sql, len(params), LIFE if reads else float("inf")):
        began = time.monotonic()
        try:
            cursor.execute(f"EXECUTE {statement.name}({', '.join(['%s'] * len(params))})", params)
        except Error as error:
            details = getattr(error.__cause__, "diag", None)
            if not details or details.sqlstate not in _UNUSABLE:
                raise
            _sessions.pop(cursor.db.connection, None)
        else:
            statement.seconds += time.monotonic() - began
            return
    cursor.execute(sql, params)


def _prepared(cursor: Any, sql: str, count: int, life: float) -> _Statement | None:
    db = cursor.db
    if db.vendor != "postgresql" or not db.autocommit or not connection.binds_on_client(db):
        return None
    # Whoever reads or counts the queries must find the same ones each time.
    if db.queries_logged or db.connection.info.transaction_status:
        return None
    if (statements := _sessions.get(db.connection)) is None:
        statements = _sessions[db.connection] = defaultdict(_Statement)
    statement = statements[sql]
    statement.uses += 1
    if statement.uses < WORTH_IT or statement.is_behind_pooler:
        return None
    if not statement.name or statement.seconds >= life:
        name = f"django_jobs_{digest(sql)}"
        exists = "EXISTS (SELECT FROM pg_prepared_statements WHERE name = %s)"
        if not (found := sessions.select_if_direct(cursor, exists, [name])):
            statement.is_behind_pooler = True
            return None
        cursor.execute(preparation(name, sql, count, exists=found[0]))
        statement.name, statement.seconds = name, 0
    return statement


@receiver(connection_created)
def _forget(**kwargs: Any) -> None:
    """A worker also sends this after it has reset a session."""
    if (db := kwargs["connection"]).vendor == "postgresql" and db.connection:
        _sessions.pop(db.connection, None)
