"""Fewer admission passes for a limit that has room to spare.

A pass after each success would only replace the one candidate that has left the queue, and takes
longer than many a job. So while plenty of candidates are left, successes share one pass at the end
of a short period. If the candidates ran out meanwhile, a free thread would take a less urgent job.
For the same reason, those only count that are as urgent as any job that still waits for the limit.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial

from django_jobs.api import registry
from django_jobs.concurrency.limits import MAX_QUEUED
from django_jobs.db import clock
from django_jobs.db.dialects import dialect
from django_jobs.models.states import Stage
from django_jobs.store.claims import LAST_RANK
from django_jobs.store.rows import Row

# Seconds. A freed place can stay empty this long, while other groups or queues wait for it.
EVERY = 0.1
# The fewest candidates that last until a pass has brought more.
PLENTY = 8

_IN_LINE = "limit_hash = %s AND queue_name = %s AND stage = "
_WAITING = f"{_IN_LINE}{Stage.WAITS_FOR_LIMIT}"
_CANDIDATES = f"{_IN_LINE}{Stage.ADMITTED} AND claim IS NULL AND priority_rank <= %s"


def postponed(released: Sequence[Row]) -> dict[str, datetime]:
    """The limits of these ended attempts whose next pass can wait, and until when."""
    needed = {(row.limit_hash, row.queue_name): _needed(row) for row in released if row.limit_hash}
    pressing = {row.limit_hash for row in released if row.state != "done" or row.key_hash}
    pressing |= {limit_hash for (limit_hash, _), count in needed.items() if count is None}
    lines = [line for line in needed if line[0] not in pressing]

    read = partial(dialect().fronts, "djobs_limited", "limit_hash, queue_name, priority_rank")
    order = "priority_rank, group_hash, id"
    leaders = read(_WAITING, order, [(1, *line) for line in lines])
    ranks = {(limit_hash, queue_name): rank for limit_hash, queue_name, rank in leaders}
    wanted = [(needed[line], *line, ranks.get(line, LAST_RANK)) for line in lines]
    left = Counter(tuple(job[:2]) for job in read(_CANDIDATES, order, wanted))
    pressing |= {line[0] for line in lines if left[line] != needed[line]}

    due = datetime.fromtimestamp((clock.timestamp() // EVERY + 1) * EVERY, UTC)
    return {limit_hash: due for limit_hash, _ in lines if limit_hash not in pressing}


def _needed(row: Row) -> int | None:
    """How many candidates must be left, or None if the job's limit never has so many.

    With half of the places, there is one for each running job to be followed by.
    """
    limit = registry.options_of(row.name).limit
    if not (limit and limit.concurrency):
        return PLENTY
    if limit.concurrency <= PLENTY:
        return None
    return max(min(limit.concurrency, MAX_QUEUED) // 2, PLENTY)
