"""Prepared statements on PostgreSQL, which takes longer to plan a small claim than to make it."""

import time
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from django_jobs.db import connection, sessions

# A plan that was made for an empty table must suit a full one, so table scans are ruled out. That
# inflates the estimates of the session's other queries, so just-in-time compilation is off too.
_SETTINGS = """set_config('plan_cache_mode', 'force_generic_plan', false),
    set_config('enable_seqscan', 'off', false), set_config('jit', 'off', false)"""
# In case a plan is poor all the same, it is made anew once it has run for this many seconds in all.
LIFE = 0.5

_spent: WeakKeyDictionary[Any, dict[str, float]] = WeakKeyDictionary()


def fetch(name: str, sql: str, params: Sequence[Any] = ()) -> list[Any]:
    """`name` must always come with the same `sql`."""
    spent = _spent_by_name(connection.current())
    if spent is None:
        return connection.fetch(sql, params)
    if spent.get(name, LIFE) >= LIFE:
        connection.run(preparation(name, sql, len(params), exists=name in spent))
        spent[name] = 0
    began = time.monotonic()
    arguments = f"({', '.join(['%s'] * len(params))})" if params else ""
    rows = connection.fetch(f"EXECUTE {name}{arguments}", params)
    spent[name] += time.monotonic() - began
    return rows


def preparation(name: str, sql: str, count: int, exists: bool) -> str:
    """The SQL that prepares a statement with `count` parameters, anew if it `exists`."""
    numbers = tuple(f"${number + 1}" for number in range(count))
    forget = f"DEALLOCATE {name}; " if exists else ""
    return f"{forget}PREPARE {name} AS {sql % numbers}"


def _spent_by_name(db: Any) -> dict[str, float] | None:
    """How long each statement of this session has run. None if it cannot keep any."""
    if not (connection.is_dedicated(db) and connection.binds_on_client(db)):
        return None
    if not sessions.is_direct(db):
        return None
    if db.connection not in _spent:
        connection.run(f"SELECT {_SETTINGS}")
        _spent[db.connection] = {}
    return _spent[db.connection]
