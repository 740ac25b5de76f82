"""How many more jobs each limit has room for now.

A limit is spent by jobs that have started. One that runs has a place, and counts against the rate
from its own row. When its attempt ends, a timer goes on counting for it until the period is over.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from django_jobs.api.limits import Limit
from django_jobs.concurrency import admission
from django_jobs.db import clock
from django_jobs.db.connection import fetch
from django_jobs.db.dialects import dialect
from django_jobs.models import Timer
from django_jobs.models.fields import to_utc
from django_jobs.models.states import Stage

UNLIMITED = 2**31
# A rate's period is kept in this many timers, once it has twice as many.
SLICES = 100


class Room(NamedTuple):
    jobs: int
    # When there may be more room even if no job ends.
    grows_at: datetime | None = None


@dataclass
class Usage:
    # When each of its running jobs was given its place.
    running: list[datetime] = field(default_factory=list)
    # The starts of ended attempts that still count, when the first lapses, and in how many timers.
    starts: int = 0
    first_lapses_at: datetime | None = None
    timers: int = 0
    held_until: datetime | None = None
    has_head_start: bool = False

    def room(self, limit: Limit | None, now: datetime, hurry: bool = False) -> Room:
        """`limit` is None if the job no longer declares one. With `hurry`, time does not count."""
        bounds = [Room(UNLIMITED)]
        if limit and limit.concurrency:
            bounds.append(Room(max(limit.concurrency - len(self.running), 0)))
        if limit and limit.rate and not hurry:
            bounds.append(self._under_rate(limit, now))
        if self.held_until and not hurry:
            return Room(0, self.held_until)
        return min(bounds, key=lambda room: room.jobs)

    def _under_rate(self, limit: Limit, now: datetime) -> Room:
        span = timedelta(seconds=limit.period) + admission.START_WITHIN
        lapses = [started + span for started in self.running if started + span > now]
        jobs = max(limit.starts - self.starts - len(lapses), 0)
        return Room(jobs, min([self.first_lapses_at or now + span, *lapses]))


def usage(
    limit_hashes: Collection[str],
    now: datetime,
    without: Collection[int] = (),
    counts_running: bool = True,
) -> dict[str, Usage]:
    """How much of each limit is spent, leaving out the running jobs with these ids.

    It is one statement, so a job that ends meanwhile is counted by its row or by its timer.
    """
    found: dict[str, Usage] = defaultdict(Usage)
    if not limit_hashes:
        return found
    sql, listed = dialect(), ", ".join(["%s"] * len(limit_hashes))
    query = f"""SELECT gate_hash, kind, NULL, SUM(starts), COUNT(*),
            {sql.moment("MIN(due_at)")}, {sql.moment("MAX(due_at)")}
        FROM {admission.TIMERS} WHERE gate_hash IN ({listed}) AND due_at > %s
        GROUP BY gate_hash, kind"""
    params = [*limit_hashes, now]
    if counts_running:
        query += f""" UNION ALL
            SELECT limit_hash, NULL, id, NULL, NULL, {sql.moment("started_at")}, NULL
            FROM {sql.by_index("djobs_limited")}
            WHERE limit_hash IN ({listed}) AND stage = {Stage.ADMITTED} AND claim IS NOT NULL"""
        params += limit_hashes
    for limit_hash, kind, job_id, starts, timers, first, last in fetch(query, sql.values(params)):
        used = found[limit_hash]
        if job_id:
            used.running += [] if job_id in without else [clock.read(first)]
        elif kind == Timer.Kind.HOLD:
            used.held_until = clock.read(last)
        elif kind == Timer.Kind.HEAD_START:
            used.has_head_start = True
        elif kind == Timer.Kind.RATE:
            used.starts, used.timers, used.first_lapses_at = int(starts), timers, clock.read(first)
    return found


def condense(limits: Mapping[str, Limit | None], used: Mapping[str, Usage], now: datetime) -> None:
    """Join a rate's many timers into the last of each slice, so that no start lapses early."""
    for limit_hash, limit in limits.items():
        if not (limit and limit.rate and used[limit_hash].timers > 2 * SLICES):
            continue
        timers = Timer.objects.filter(subject=limit_hash, kind=Timer.Kind.RATE, due_at__gt=now)
        found = list(timers.order_by("due_at").values_list("id", "due_at", "starts"))
        joined: dict[float, Timer] = {}
        for _, due_at, starts in found:
            number = to_utc(due_at).timestamp() // (limit.period / SLICES)
            timer = joined.setdefault(number, Timer(kind=Timer.Kind.RATE, subject=limit_hash))
            timer.due_at, timer.starts = due_at, timer.starts + starts
        admission.remove_timers([timer_id for timer_id, *_ in found])
        Timer.objects.bulk_create(joined.values())
