"""How long jobs take, which decides how many a worker may hold in reserve."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from django_jobs.api import registry
from django_jobs.db.connection import CHUNK_ROWS
from django_jobs.store.claims import ClaimedJob
from django_jobs.store.outcomes import Report

# The work that may wait behind each thread, in nanoseconds. A job that takes longer is slow.
BUDGET = 100_000_000
# The reserve is topped up when it is down to this, since each claim costs the jobs some of the CPU.
LOW = BUDGET // 4
# No job is thought quicker than this, which caps a child's reserve at 2,000 for each thread.
FLOOR = BUDGET // 2000
# The cost of a job on its last attempt. If it waited in reserve and the worker died, it would
# fail without having run, so it only goes to a thread that is free.
AT_ONCE = BUDGET + 1
# For each character of a payload. Too many large ones would lapse on their way to the child.
CARRIAGE = 8


class Prefetch:
    def __init__(self) -> None:
        self._usual: dict[str, float] = {}
        # By name, how many jobs have ended since the last estimate, and in how much time.
        self._ended: defaultdict[str, list[int]] = defaultdict(lambda: [0, 0])
        self._recent: Sequence[ClaimedJob] = ()
        self._stride = 0

    def observe(self, runs: Iterable[Report]) -> None:
        for report in runs:
            tally = self._ended[report.name]
            tally[0] += 1
            tally[1] += min(report.ended - report.started, BUDGET)

    def costs(self, claimed_jobs: Sequence[ClaimedJob]) -> list[int]:
        names = {claimed.name for claimed in claimed_jobs}
        cost = {name: max(int(self._usual.get(name, BUDGET)), FLOOR) for name in names}
        last = {name: registry.options_of(name).max_attempts for name in names}
        return [
            cost[t.name] + CARRIAGE * len(t.payload) if t.attempt < last[t.name] else AT_ONCE
            for t in claimed_jobs
        ]

    def claimed(self, claimed_jobs: Sequence[ClaimedJob], placed: int) -> None:
        """Claims grow while all that they bring finds a place, and shrink when it does not."""
        self._recent = claimed_jobs[:: len(claimed_jobs) // 32 + 1]
        grown = max(self._stride, 8 * placed)
        self._stride = min(grown, CHUNK_ROWS) if placed == len(claimed_jobs) else placed // 2

    def fitting(self, room: int) -> int:
        """How many jobs like the last ones fit in this much time."""
        # Estimates move only here, so that the jobs are placed by those that they were claimed by.
        for name, (count, took) in self._ended.items():
            self._usual[name] = (self._usual.get(name, took / count) + took) / (1 + count)
        self._ended.clear()
        costs = self.costs(self._recent) or [BUDGET]
        return min(room * len(costs) // sum(costs), self._stride)
