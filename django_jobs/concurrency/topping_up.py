"""Fewer admission passes for a limit that has room to spare.

While a limit still has candidates in a job's queue, the next job is queued already. A pass after
each success would only replace the one candidate that has left, and takes longer than many a job.
So these successes share one pass, at the end of a short period. The last candidate brings its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime

from django_jobs.db import clock
from django_jobs.db.dialects import dialect
from django_jobs.models.states import Stage
from django_jobs.store.rows import Row

# Seconds. A job of another group or queue may wait this much longer to become a candidate.
EVERY = 0.1

_CANDIDATE = f"limit_hash = %s AND stage = {Stage.ADMITTED} AND queue_name = %s AND claim IS NULL"


def postponed(released: Sequence[Row]) -> dict[str, datetime]:
    """The limits of these ended attempts whose next pass can wait, and until when."""
    pressing = {row.limit_hash for row in released if row.state != "done" or row.key_hash}
    lines = {
        (row.limit_hash, row.queue_name)
        for row in released
        if row.limit_hash and row.limit_hash not in pressing
    }
    columns, order = "limit_hash, queue_name", "priority_rank, group_hash, id"
    wanted = [(1, *line) for line in lines]
    stocked = set(map(tuple, dialect().fronts("djobs_limited", columns, _CANDIDATE, order, wanted)))
    can_wait = {each for each, _ in stocked} - {each for each, _ in lines - stocked}
    due = datetime.fromtimestamp((clock.timestamp() // EVERY + 1) * EVERY, UTC)
    return dict.fromkeys(can_wait, due)
