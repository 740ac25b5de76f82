"""The check that spends a limit: made after a claim, and before its jobs start.

It needs no lock. Each worker commits its claim before it counts the limit's running jobs, so of
two that race for the last place, at least one sees the other. If both do, both give way and try
again. A job that passes must start within `START_WITHIN` of its row's `started_at`, which keeps a
rate true of real starts.
"""

from __future__ import annotations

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
    # By job name, whether its limits have plenty of places left, so that nothing waits for one.
    has_spare_places: dict[str, bool]


def check(claimed_jobs: Sequence[ClaimedJob], hurry: bool = False) -> Verdict:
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

    verdict = Verdict(set(), {})
    for limit_hash, same in by_limit.items():
        limit, allowed = limits[limit_hash], [claimed.id for claimed in same]
        if limit_hash in tripped:
            allowed = [job_id for job_id in allowed if job_id == tripped[limit_hash].probe_job_id]
        allowed = allowed[: used[limit_hash].room(limit, now, hurry).jobs]
        verdict.refused.update({claimed.id for claimed in same}.difference(allowed))
        is_ample = topping_up.is_ample(limit, running=len(used[limit_hash].running) + len(same))
        for claimed in same:
            so_far = verdict.has_spare_places.get(claimed.name, True)
            verdict.has_spare_places[claimed.name] = so_far and is_ample
    return verdict


def renew(claimed_jobs: Sequence[ClaimedJob]) -> None:
    """Before the check, have rates count from now, in case the claim had to wait."""
    rated = [c.id for c in claimed_jobs if c.limit_hash and (limit := _limit_of(c)) and limit.rate]
    if rated:
        dialect().update(rated, {"started_at": [clock.now()] * len(rated)})


def _limit_of(claimed: ClaimedJob) -> Limit | None:
    return registry.options_of(claimed.name).limit
