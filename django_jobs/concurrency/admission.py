"""The gate, which lets a blocked job through when its key is free and its limit has room.

Who holds what is read from the job rows, so nothing can stay locked after its job. Only
`waking.advance` makes a pass through `keys` and `limiting`, one process at a time. Everyone else
who changes something leaves a `wake_at` or a timer, which calls the gate after their commit.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from django_jobs.api import registry
from django_jobs.db import clock
from django_jobs.db.connection import chunks
from django_jobs.db.dialects import dialect
from django_jobs.models import Timer
from django_jobs.models.job import Stage
from django_jobs.store.outcomes import DEPLOY_WINDOW
from django_jobs.store.rows import Row
from django_jobs.store.wakeups import notify

TIMERS = Timer._meta.db_table
# A claimed job starts within this time, or not at all.
START_SLACK = timedelta(seconds=0.5)


class Front(NamedTuple):
    """A job near the front of a key or a limit, read without a lock. They sort in their order."""

    # Its stage at a key, and its priority rank at a limit.
    order: int
    id: int
    name: str
    state: str


@dataclass
class Pass:
    """What the keys and the limits share during one pass."""

    now: datetime
    # For a queue, whether to ignore debouncing and rates.
    hurry: Callable[[str], bool]
    timers: list[Timer] = field(default_factory=list)

    def call_back(self, gate: str, delay: float, **fields: Any) -> None:
        due = self.now + timedelta(seconds=delay)
        self.timers.append(Timer(subject=gate, due_at=due, **fields))

    def knows(self, row: Row, gate: str) -> bool:
        """During a deploy, leave a new job to a worker that knows its options."""
        if registry.find(row.name) or self.now - row.enqueued_at >= DEPLOY_WINDOW:
            return True
        self.call_back(gate, 5)
        return False


def release(left: Sequence[Row], ran: Sequence[Row] = ()) -> None:
    """Call the gate to what these jobs held or waited for. Those that `ran` count for a rate."""
    if not left:
        return
    now = clock.now()
    starts = Counter({(gate, now): 0 for r in left for gate in (r.key_hash, r.limit_hash) if gate})
    for row in ran:
        limit = registry.options_of(row.name).limit
        if row.limit_hash and limit and limit.rate:
            started_by = min(now, (row.started_at or now) + START_SLACK)
            starts[row.limit_hash, started_by + timedelta(seconds=limit.period)] += 1
    Timer.objects.bulk_create(
        Timer(kind="rate" if count else "wake", subject=gate, due_at=due, starts=count)
        for (gate, due), count in starts.items()
    )
    notify({row.queue_name: 0 for row in left})


def remove_timers(ids: Collection[int]) -> None:
    for chunk in chunks(ids):
        dialect().delete(TIMERS, chunk)


def share(gates: Collection[str], most: int) -> int:
    """How many jobs to handle at each of these gates, so that the pass stays short."""
    return max(min(5000 // max(len(gates), 1), most), 10)


def at_keys(counts: Mapping[str, int]) -> dict[str, list[Front]]:
    """The holder of each key, if it has one, and then its oldest waiting jobs."""
    return _fronts("key_hash", f"stage > {Stage.OUTSIDE}", "stage, id", counts)


def at_limits(counts: Mapping[str, int]) -> dict[str, list[Front]]:
    """The most urgent jobs that wait for each limit."""
    return _fronts("limit_hash", f"stage = {Stage.WAITS_FOR_LIMIT}", "priority_rank, id", counts)


def _fronts(
    column: str, where: str, order: str, counts: Mapping[str, int]
) -> dict[str, list[Front]]:
    fronts = defaultdict(list)
    for gate, *job in sorted(dialect().fronts(column, where, order, counts) if counts else ()):
        fronts[gate].append(Front(*job))
    return dict(fronts)
