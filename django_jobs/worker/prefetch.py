"""Prefetching: claiming quick jobs before a thread is free for them.

A claim is a round trip, which takes far longer than a quick job. So a worker measures how long jobs
of each name take, and keeps about BUDGET of such work waiting behind each thread. A job that takes
longer than that is only claimed for a free thread, and one that has not been measured counts for
the whole budget. A prefetched job that has not started within its lease is put back, so a wrong
estimate delays it by a moment at most.

Each job has a cost, which is the share of the budget that it fills. Waiting in a worker harms two
kinds of job, so they cost more than their time, and only AT_RISK of them wait behind a thread. One
with a limit holds a place from its claim on. One with a single attempt fails if its worker dies,
unless the claim is a reservation: see `store/reservations.py`.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby, repeat
from operator import attrgetter
from time import monotonic, time

from django_jobs.api.registry import has_one_attempt, options_of
from django_jobs.db import clock
from django_jobs.db.connection import CHUNK_ROWS
from django_jobs.store.claims import ClaimedJob
from django_jobs.store.outcomes import Report
from django_jobs.store.reservations import is_reservation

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
# The most unstarted work, for each thread, that a worker's death may fail. The manual promises it.
AT_RISK = 5_000_000
# A job that waiting harms costs this many times its duration, so AT_RISK of them fill the budget.
SPARINGLY = BUDGET // AT_RISK
# Their durations count to the nearest millisecond, so that one job of 5 ms may wait by itself.
ROUNDING = 500_000
# A child waits for each mark, so reserving pays only for jobs that are quicker than this.
QUICK = 2_000_000
# For jobs that query it pays up to here, since they compete with the claims for the database.
QUICK_IF_IT_QUERIES = BUDGET // 2
# There is a backlog if a claim brings this many jobs, or one that has been due for so many seconds.
SEVERAL = 3
OVERDUE = 0.1
# Seconds without reservations after one has lapsed, since its marks may be what takes too long.
RESERVE_AGAIN_AFTER = 5
# The cost of each character of a payload. Too many large jobs would outlast their lease in the
# pipe.
PER_CHARACTER = 8


class Prefetch:
    def __init__(self, may_reserve: bool) -> None:
        self._reserve_from = 0 if may_reserve else float("inf")
        self._usual: dict[str, float] = {}
        # By name, how many jobs have ended since the last estimate, and in how much time.
        self._ended: defaultdict[str, list[int]] = defaultdict(lambda: [0, 0])
        # A sample of the last claim, which stands for the jobs that the next will bring.
        self._recent: Sequence[ClaimedJob] = ()
        self._largest_claim = 0
        self._has_backlog = False
        # The names of the jobs that have used the queue's database.
        self.queriers: set[str] = set()
        # Whether the next claim should be a reservation.
        self.reserves = False
        # How much faster than real time the cost of the recent jobs is worked off.
        self.pace = 1

    def observe_unstarted(self, reports: Iterable[Report]) -> None:
        if any(is_reservation(report.claim) for report in reports):
            self._reserve_from = monotonic() + RESERVE_AGAIN_AFTER

    def observe(self, runs: Iterable[Report]) -> None:
        for name, alike in groupby(runs, attrgetter("name")):
            durations = [report.ended - report.started for report in alike]
            tally = self._ended[name]
            tally[0] += len(durations)
            tally[1] += sum(map(min, durations, repeat(BUDGET)))

    def costs(self, claimed_jobs: Sequence[ClaimedJob], is_reserved: bool) -> list[int]:
        cost = {name: self._cost(name, is_reserved) for name in _names(claimed_jobs)}
        costs = [
            AT_ONCE if job.crashes else cost[job.name] + PER_CHARACTER * len(job.payload)
            for job in claimed_jobs
        ]
        if max(costs, default=0) <= BUDGET:
            return costs
        # However large its payload, a job that is quick enough may wait by itself.
        return [
            AT_ONCE if job.crashes or cost[job.name] == AT_ONCE else min(each, BUDGET)
            for job, each in zip(claimed_jobs, costs, strict=True)
        ]

    def while_running(self, name: str, cost: int, elapsed: int) -> int:
        """What a job still counts for once it has started: nothing, if it is about to end."""
        if cost == AT_ONCE:
            return cost
        duration = min(max(self._duration(name), elapsed), BUDGET)
        return duration if duration > LOW else 0

    def slack(self, claimed_jobs: Sequence[ClaimedJob], is_reserved: bool) -> float:
        """How many times its room a child may take, in case these jobs cost more than estimated.

        Jobs that are prefetched sparingly get no more than the budget.
        """
        return 1 if _any_harmed(claimed_jobs, is_reserved) else 1.5

    def start_sets(self, claimed_jobs: Sequence[ClaimedJob]) -> list[list[int]]:
        """For each reserved job, the ids of the jobs that are marked together with it."""
        at_risk = {n: self._duration(n) if has_one_attempt(n) else 0 for n in _names(claimed_jobs)}
        sets: list[list[int]] = []
        ids: list[int] = []
        work = 0
        for job in claimed_jobs:
            work += at_risk[job.name]
            if work > AT_RISK:
                ids, work = [], at_risk[job.name]
            ids.append(job.id)
            sets.append(ids)
        return sets

    def claimed(self, claimed_jobs: Sequence[ClaimedJob], placed: int) -> None:
        """Claims grow while all that they bring finds a place, and shrink when it does not."""
        self._recent = claimed_jobs[:: len(claimed_jobs) // 32 + 1]
        self._has_backlog = len(claimed_jobs) >= SEVERAL or _shows_backlog(claimed_jobs[0])
        grown = min(max(self._largest_claim, 8 * placed), CHUNK_ROWS)
        self._largest_claim = grown if placed == len(claimed_jobs) else placed // 2

    def fitting(self, rooms: Iterable[int]) -> int:
        """How many jobs like the last ones fit in what the children have left of their budgets."""
        # Estimates change only here, so that jobs are placed by the ones that they were claimed by.
        for name, (count, took) in self._ended.items():
            self._usual[name] = (self._usual.get(name, took / count) + took) / (1 + count)
        self._ended.clear()
        self.reserves = self._would_reserving_pay()
        self.pace = SPARINGLY if _any_harmed(self._recent, self.reserves) else 1
        costs = self.costs(self._recent, self.reserves) or [BUDGET]
        if costs.count(AT_ONCE) == len(costs):
            return 0
        each = sum(costs) // len(costs)
        return min(sum(room // each for room in rooms), self._largest_claim)

    def _would_reserving_pay(self) -> bool:
        if not self._has_backlog or monotonic() < self._reserve_from:
            return False
        return any(
            self._duration(name) < (QUICK_IF_IT_QUERIES if name in self.queriers else QUICK)
            for name in _names(self._recent)
            if has_one_attempt(name) and not options_of(name).limit
        )

    def _duration(self, name: str) -> int:
        return int(self._usual.get(name, BUDGET))

    def _cost(self, name: str, is_reserved: bool) -> int:
        if (limit := options_of(name).limit) and limit.breaker:
            return AT_ONCE
        weight = SPARINGLY if _is_harmed(name, is_reserved) else 1
        if (self._duration(name) - ROUNDING) * weight >= BUDGET:
            return AT_ONCE
        return min(max(self._duration(name) * weight, FLOOR), BUDGET)


def _names(claimed_jobs: Sequence[ClaimedJob]) -> set[str]:
    return {job.name for job in claimed_jobs}


def _shows_backlog(job: ClaimedJob) -> bool:
    """Whether the job has waited long, and for a worker rather than for its key."""
    # By the local clock: reading the database's may take a query, and the pool is locked.
    return not job.stage and time() - clock.read(job.run_after).timestamp() > OVERDUE


def _is_harmed(name: str, is_reserved: bool) -> bool:
    """Whether it harms such a job to wait in a worker."""
    return bool(options_of(name).limit) or (has_one_attempt(name) and not is_reserved)


def _any_harmed(claimed_jobs: Sequence[ClaimedJob], is_reserved: bool) -> bool:
    return any(_is_harmed(name, is_reserved) for name in _names(claimed_jobs))
