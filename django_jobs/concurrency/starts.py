"""The check that spends a limit: made after a claim, and before its jobs start.

It needs no lock. Each worker commits its claim before it counts the limit's running jobs, so of
two that race for the last place, at least one sees the other. If both do, both give way and try
again. A job that passes must start within `START_WITHIN`, which keeps a rate true of real starts.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from django_jobs.api import registry
from django_jobs.concurrency import breakers, room
from django_jobs.db import clock
from django_jobs.db.dialects import dialect
from django_jobs.store.claims import ClaimedJob


def without_room(claimed_jobs: Sequence[ClaimedJob], hurry: bool = False) -> set[int]:
    """The ids of the claimed jobs that their limit does not let start now."""
    by_limit = defaultdict(list)
    for claimed in claimed_jobs:
        if claimed.limit_hash:
            by_limit[claimed.limit_hash].append(claimed)
    if not by_limit:
        return set()
    limits = {each: registry.options_of(same[0].name).limit for each, same in by_limit.items()}
    now = clock.now()
    # A rate counts from `started_at`, and the claim may have waited long after it read the clock.
    if rated := [
        c.id for each, limit in limits.items() if limit and limit.rate for c in by_limit[each]
    ]:
        dialect().update(rated, {"started_at": [now] * len(rated)})
    # Finding the running jobs means passing over all the candidates, and a breaker has no need to.
    counts_running = any(limit and (limit.concurrency or limit.rate) for limit in limits.values())
    without = {claimed.id for claimed in claimed_jobs}
    used = room.usage(limits, now, without) if counts_running else room.timed_usage(limits, now)
    tripped = breakers.tripped(limits)

    refused = set()
    for limit_hash, same in by_limit.items():
        allowed = [claimed.id for claimed in same]
        if limit_hash in tripped:
            allowed = [job_id for job_id in allowed if job_id == tripped[limit_hash].probe_job_id]
        allowed = allowed[: used[limit_hash].room(limits[limit_hash], now, hurry).jobs]
        refused |= {claimed.id for claimed in same}.difference(allowed)
    return refused
