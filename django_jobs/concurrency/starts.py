"""The check that spends a limit: made after a claim, and before its jobs start.

It needs no lock. Each worker commits its claim before it counts the limit's running jobs, so of
two that race for the last place, at least one sees the other. If both do, both give way and try
again. A job that passes must start within `START_WITHIN` of its row's `started_at`, which keeps a
rate true of real starts.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from django_jobs.api import registry
from django_jobs.api.limits import Limit
from django_jobs.concurrency import breakers, room, topping_up
from django_jobs.db import clock
from django_jobs.db.dialects import dialect
from django_jobs.store.claims import ClaimedJob


class Verdict(NamedTuple):
    # The ids of the jobs that their limit does not let start now.
    refused: set[int]
    # Whether all their limits have plenty of places left, so that nothing waits for one.
    has_spare_places: bool


def check(claimed_jobs: Sequence[ClaimedJob], hurry: bool = False) -> Verdict:
    """Which of these claimed jobs may start. Unless the claim was quick, call `renew` first."""
    by_limit = defaultdict(list)
    for claimed in claimed_jobs:
        if claimed.limit_hash:
            by_limit[claimed.limit_hash].append(claimed)
    limits = {each: _limit_of(same[0]) for each, same in by_limit.items()}
    now = clock.now()
    # Finding the running jobs means passing over all the candidates, and a breaker has no need to.
    counts_running = any(limit and (limit.concurrency or limit.rate) for limit in limits.values())
    used = room.usage(limits, now, {claimed.id for claimed in claimed_jobs}, counts_running)
    tripped = breakers.tripped(limits)

    refused, has_spare_places = set(), True
    for limit_hash, same in by_limit.items():
        limit, allowed = limits[limit_hash], [claimed.id for claimed in same]
        if limit_hash in tripped:
            allowed = [job_id for job_id in allowed if job_id == tripped[limit_hash].probe_job_id]
        allowed = allowed[: used[limit_hash].room(limit, now, hurry).jobs]
        refused |= {claimed.id for claimed in same}.difference(allowed)
        has_spare_places &= topping_up.is_ample(limit, len(used[limit_hash].running) + len(same))
    return Verdict(refused, has_spare_places)


def renew(claimed_jobs: Sequence[ClaimedJob]) -> None:
    """Before the check, have rates count from now, in case the claim had to wait."""
    rated = [c.id for c in claimed_jobs if c.limit_hash and (limit := _limit_of(c)) and limit.rate]
    if rated:
        dialect().update(rated, {"started_at": [clock.now()] * len(rated)})


def _limit_of(claimed: ClaimedJob) -> Limit | None:
    return registry.options_of(claimed.name).limit
