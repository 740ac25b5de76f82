"""Fewer admission passes for a limit that is only a breaker.

Such a limit has no place or rate that a job's success could free. A pass after each success would
only replace the one candidate that has left the queue, which takes longer than the rest of a quick
job. So while more candidates wait, one pass in a while is enough. The last always brings one.
"""

from __future__ import annotations

import time
from collections.abc import Sequence

from django_jobs.api import registry
from django_jobs.db.dialects import dialect
from django_jobs.models.states import Stage
from django_jobs.store.rows import Row

# Seconds. A new group's or a more urgent job may wait this much longer to become a candidate.
EVERY = 0.1

# The limits and queues for which this process has asked for a pass in the current period.
_asked: set[tuple[str, str]] = set()
_period = 0.0


def needing_a_pass(released: Sequence[Row]) -> list[Row]:
    """Of these admitted jobs whose attempt has ended, those after which admission has to look."""
    global _period
    if (period := time.monotonic() // EVERY) != _period:
        _period = period
        _asked.clear()
    lines = {(str(row.limit_hash), row.queue_name) for row in released if _frees_nothing(row)}
    can_wait = {line for line in lines & _asked if _has_candidate(*line)}
    _asked.update(lines)
    return [
        row
        for row in released
        if not ((row.limit_hash, row.queue_name) in can_wait and _frees_nothing(row))
    ]


def _frees_nothing(row: Row) -> bool:
    limit = registry.options_of(row.name).limit
    is_only_breaker = limit is not None and not (limit.concurrency or limit.rate)
    return is_only_breaker and row.state == "done" and bool(row.limit_hash) and not row.key_hash


def _has_candidate(limit_hash: str, queue_name: str) -> bool:
    where = f"limit_hash = %s AND stage = {Stage.ADMITTED} AND queue_name = %s AND claim IS NULL"
    order, wanted = "priority_rank, group_hash, id", [(1, limit_hash, queue_name)]
    return bool(dialect().fronts("djobs_limited", "id", where, order, wanted))
