"""Fewer admission passes for a limit that has room to spare.

A pass after each success would only replace the one candidate that has left the queue, and takes
longer than many a job. So while plenty of candidates are left, successes share one pass at the end
of a short period. If the candidates ran out meanwhile, a free thread would take a less urgent job.
For the same reason, those only count that are as urgent as any job that still waits for the limit.
"""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial

from django_jobs.api import registry
from django_jobs.api.limits import Limit
from django_jobs.concurrency.limits import IN_QUEUE, INDEX, MAX_QUEUED
from django_jobs.db import clock
from django_jobs.db.dialects import dialect
from django_jobs.models.states import Stage
from django_jobs.store.claims import LAST_RANK
from django_jobs.store.rows import Row

# Seconds. A freed place can stay empty this long, while other groups or queues wait for it.
EVERY = 0.1
# The fewest candidates that last until a pass has brought more.
PLENTY = 8

_CANDIDATES = f"""limit_hash = %s AND stage = {Stage.ADMITTED} AND queue_name = %s
    AND claim IS NULL AND priority_rank <= %s"""


def postponed(released: Sequence[Row]) -> dict[str, datetime]:
    """The limits of these ended attempts whose next pass can wait, and until when."""
    limited = [(row, registry.options_of(row.name).limit) for row in released if row.limit_hash]
    pressing = {
        row.limit_hash
        for row, limit in limited
        if row.state != "done" or row.key_hash or not is_ample(limit, running=1)
    }
    needed = {
        (str(row.limit_hash), row.queue_name): _plenty(limit)
        for row, limit in limited
        if row.limit_hash not in pressing
    }

    read = partial(dialect().fronts, INDEX, "limit_hash, queue_name, priority_rank")
    order = "priority_rank, group_hash, id"
    leaders = read(IN_QUEUE, order, [(1, *line) for line in needed])
    ranks = {(limit_hash, queue_name): rank for limit_hash, queue_name, rank in leaders}
    wanted = [(count, *line, ranks.get(line, LAST_RANK)) for line, count in needed.items()]
    left = Counter(tuple(job[:2]) for job in read(_CANDIDATES, order, wanted))
    pressing |= {line[0] for line, count in needed.items() if left[line] < count}

    due = datetime.fromtimestamp((clock.timestamp() // EVERY + 1) * EVERY, UTC)
    return {limit_hash: due for limit_hash, _ in needed if limit_hash not in pressing}


def is_ample(limit: Limit | None, running: int) -> bool:
    """Whether the limit has places for plenty of candidates, beside so many running jobs."""
    return not (limit and limit.concurrency) or limit.concurrency - running >= _plenty(limit)


def _plenty(limit: Limit | None) -> int:
    """With half of the places, there is a candidate for each running job to be followed by."""
    places = (limit and limit.concurrency) or 0
    return max(min(places, MAX_QUEUED) // 2, PLENTY)
