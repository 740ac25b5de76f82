"""Prefetching: claiming quick jobs before a thread is free for them.

A claim is a round trip, which takes far longer than a quick job. So a worker measures how long jobs
of each name take, and keeps about BUDGET of such work waiting behind each thread. A job that takes
longer than that, or has not been measured, is only claimed for a free thread. A prefetched job that
has not started within its lease is put back, so a wrong estimate delays it by a moment at most.

Each job has a cost, which is the share of the budget that it fills. Some cost more than their time,
because waiting in a worker would do them harm.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from django_jobs.api import registry
from django_jobs.db.connection import CHUNK_ROWS
from django_jobs.store.claims import ClaimedJob
from django_jobs.store.outcomes import Report

# The work that may wait behind each thread, in nanoseconds.
BUDGET = 100_000_000
# The claimer waits until only this much is left, since each claim takes CPU time from the jobs.
LOW = BUDGET // 4
# No job costs less than this, which caps the prefetch at 2,000 jobs for each thread.
FLOOR = BUDGET // 2000
# The cost of a job that may only go to a free thread. A job that has seen a crash must not be
# blamed for another while it only waits, and one with a breaker must not start once that has
# tripped.
AT_ONCE = BUDGET + 1
# Two kinds of job cost this many times their duration, so that only 5 ms of them wait behind a
# thread. One with a single attempt fails if its worker dies, whether it had started or not, and one
# with a limit holds a place from its claim on.
SPARINGLY = 20
# Durations are compared to the nearest millisecond, so such a job of 5 ms still waits, by itself.
ROUNDING = 500_000 * SPARINGLY
# The cost of each character of a payload. Too many large jobs would outlast their lease in the
# pipe.
PER_CHARACTER = 8


class Prefetch:
    def __init__(self) -> None:
        self._usual: dict[str, float] = {}
        # By name, how many jobs have ended since the last estimate, and in how much time.
        self._ended: defaultdict[str, list[int]] = defaultdict(lambda: [0, 0])
        # A sample of the last claim, which stands for the jobs that the next will bring.
        self._recent: Sequence[ClaimedJob] = ()
        self._largest_claim = 0
        # How much faster than real time the cost of those jobs is worked off.
        self.pace = 1

    def observe(self, runs: Iterable[Report]) -> None:
        for report in runs:
            tally = self._ended[report.name]
            tally[0] += 1
            tally[1] += min(report.ended - report.started, BUDGET)

    def costs(self, claimed_jobs: Sequence[ClaimedJob]) -> list[int]:
        cost = {name: self._cost(name) for name in {job.name for job in claimed_jobs}}
        return [
            AT_ONCE
            if job.crashes or cost[job.name] > BUDGET
            else min(cost[job.name] + PER_CHARACTER * len(job.payload), BUDGET)
            for job in claimed_jobs
        ]

    def while_running(self, name: str, cost: int, elapsed: int) -> int:
        """What a job still counts for once it has started: nothing, if it is about to end."""
        if cost == AT_ONCE:
            return cost
        duration = min(max(int(self._usual.get(name, BUDGET)), elapsed), BUDGET)
        return duration if duration > LOW else 0

    def slack(self, claimed_jobs: Sequence[ClaimedJob]) -> float:
        """How many times its room a child may take, in case these jobs cost more than estimated.

        Jobs that are prefetched sparingly get no more than the budget, which the manual promises.
        """
        return 1.5 if max(map(_weight, {job.name for job in claimed_jobs})) == 1 else 1

    def claimed(self, claimed_jobs: Sequence[ClaimedJob], placed: int) -> None:
        """Claims grow while all that they bring finds a place, and shrink when it does not."""
        self._recent = claimed_jobs[:: len(claimed_jobs) // 32 + 1]
        self.pace = max(map(_weight, {job.name for job in self._recent}))
        grown = min(max(self._largest_claim, 8 * placed), CHUNK_ROWS)
        self._largest_claim = grown if placed == len(claimed_jobs) else placed // 2

    def fitting(self, rooms: Iterable[int]) -> int:
        """How many jobs like the last ones fit in what the children have left of their budgets."""
        # Estimates change only here, so that jobs are placed by the ones that they were claimed by.
        for name, (count, took) in self._ended.items():
            self._usual[name] = (self._usual.get(name, took / count) + took) / (1 + count)
        self._ended.clear()
        costs = self.costs(self._recent) or [BUDGET]
        if costs.count(AT_ONCE) == len(costs):
            return 0
        each = sum(costs) // len(costs)
        return min(sum(room // each for room in rooms), self._largest_claim)

    def _cost(self, name: str) -> int:
        if (limit := registry.options_of(name).limit) and limit.breaker:
            return AT_ONCE
        cost = max(int(self._usual.get(name, BUDGET)) * _weight(name), FLOOR)
        return min(cost, BUDGET) if cost < BUDGET + ROUNDING else AT_ONCE


def _weight(name: str) -> int:
    options = registry.options_of(name)
    return SPARINGLY if options.max_attempts == 1 or options.limit else 1
