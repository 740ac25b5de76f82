"""Spreading the jobs of one claim over the children."""

from __future__ import annotations

from collections.abc import Sequence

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
        free, end = child.free_threads, placed
        for cost in costs[placed : placed + share]:
            if end - placed >= free and (cost > rooms[child] or cost == AT_ONCE):
                break
            rooms[child] -= cost
            end += 1
        if end == placed:
            break
        child.give(claim, claimed_jobs[placed:end], costs[placed:end], start_by)
        placed = end
    return placed
