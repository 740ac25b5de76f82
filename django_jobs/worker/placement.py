"""Spreading the jobs of one claim over the children."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from django_jobs.store.claims import ClaimedJob
from django_jobs.worker.assignments import Assignments
from django_jobs.worker.prefetch import AT_ONCE
from django_jobs.worker.shared_memory import BLOCK


def place(
    children: Sequence[Assignments],
    claim: int,
    claimed_jobs: Sequence[ClaimedJob],
    costs: list[int],
    slack: float,
    start_by: int,
) -> int:
    """Give out jobs in their order, until one does not fit. Returns how many did."""
    placed, rooms = 0, {child: child.room * slack for child in children}
    while placed < len(claimed_jobs) and (children := [c for c in children if c.accepts]):
        child = max(children, key=lambda child: (child.free_threads, rooms[child]))
        share = min(-(-len(claimed_jobs) // len(children)), BLOCK, child.quota)
        end = placed + fitting(costs[placed : placed + share], child.free_threads, rooms[child])
        if end == placed:
            break
        rooms[child] -= sum(costs[placed:end])
        child.give(claim, claimed_jobs[placed:end], costs[placed:end], start_by)
        placed = end
    return placed


def fitting(costs: list[int], free_threads: int, room: float) -> int:
    """How many of these jobs a child can take: one for each free thread, and all that may wait."""
    if AT_ONCE in costs[free_threads:]:
        costs = costs[: costs.index(AT_ONCE, free_threads)]
    return max(bisect_right(list(accumulate(costs)), room), min(free_threads, len(costs)))
