"""The gate's second half: letting as many jobs through each limit as it has room for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Count, Min, QuerySet, Sum

from django_jobs.api import registry
from django_jobs.api.limits import Limit
from django_jobs.concurrency import admission
from django_jobs.concurrency.admission import Pass
from django_jobs.models import Job, Timer
from django_jobs.models.fields import to_utc
from django_jobs.models.job import Stage
from django_jobs.store import rows, transitions
from django_jobs.store.rows import Row
from django_jobs.store.wakeups import notify_rows

# Every pass reads a limit's queued jobs, so a generous rate does not queue all that it could.
MAX_QUEUED = 1000
# A rate's period is kept in this many timers, once it has twice as many.
SLICES = 100


class Room(NamedTuple):
    jobs: int
    # When to look again even if no job ends.
    wake_at: datetime | None


class Spent(NamedTuple):
    """The starts of ended attempts that still count against a rate."""

    starts: int
    first_lapses_at: datetime


def let_through(turn: Pass, gates: Collection[str]) -> None:
    if not (leaders := _leaders(turn, gates)):
        return
    limits = {name: registry.options_of(row.name).limit for name, row in leaders.items()}
    rated = {
        name: limit
        for name, limit in limits.items()
        if limit and limit.rate and not turn.hurry(leaders[name].queue_name)
    }
    # In this order, a job that ends between the two reads is counted twice and not missed.
    through, spent = _through(leaders), _spent(turn.now, rated)
    rooms = {}
    for name, limit in limits.items():
        bounds = [Room(MAX_QUEUED - through[name].count(None), None)]
        if limit and limit.concurrency:
            bounds.append(Room(limit.concurrency - len(through[name]), None))
        if name in rated:
            bounds.append(_under_rate(turn.now, rated[name], through[name], spent.get(name)))
        bounds.append(Room(admission.share(leaders, MAX_QUEUED), turn.now))
        tightest = min(bounds, key=lambda room: room.jobs)
        rooms[name] = Room(max(tightest.jobs, 0), tightest.wake_at)
    _admit(turn, rooms)


def _leaders(turn: Pass, gates: Collection[str]) -> dict[str, Row]:
    """The job that is next at each limit. Its options say what the limit is."""
    firsts = {
        name: front[0].id for name, front in admission.at_limits(dict.fromkeys(gates, 1)).items()
    }
    locked = {row.id: row for row in rows.lock(firsts.values(), wait=False)}
    leaders = {}
    for name, job_id in firsts.items():
        if job_id not in locked:
            turn.call_back(name, rows.LOCKED_FOR)
        elif turn.knows(locked[job_id], name):
            leaders[name] = locked[job_id]
    return leaders


def _through(gates: Collection[str]) -> dict[str, list[datetime | None]]:
    """When each job that has a place was claimed, or None if it is still queued."""
    through = defaultdict(list)
    inside = Job.objects.filter(limit_hash__in=gates, stage=Stage.THROUGH)
    for name, state, started_at in inside.values_list("limit_hash", "state", "started_at"):
        through[str(name)].append(to_utc(started_at) if state == "running" else None)
    return through


def _spent(now: datetime, limits: Mapping[str, Limit]) -> dict[str, Spent]:
    spent = {}
    counting = Timer.objects.filter(due_at__gt=now, starts__gt=0)
    totals = counting.filter(subject__in=limits).values_list("subject")
    for name, starts, first, timers in totals.annotate(Sum("starts"), Min("due_at"), Count("id")):
        spent[name] = Spent(starts, to_utc(first))
        if timers > 2 * SLICES:
            _condense(counting.filter(subject=name), limits[name].period / SLICES)
    return spent


def _condense(timers: QuerySet[Timer], width: float) -> None:
    """Join the timers of each slice into its last one, so that no start lapses early."""
    joined: dict[float, Timer] = {}
    found = list(timers.order_by("due_at").values_list("id", "subject", "due_at", "starts"))
    for _, name, due_at, starts in found:
        timer = joined.setdefault(
            to_utc(due_at).timestamp() // width, Timer(kind=Timer.Kind.RATE, subject=name)
        )
        timer.due_at, timer.starts = due_at, timer.starts + starts
    admission.remove_timers([timer_id for timer_id, *_ in found])
    Timer.objects.bulk_create(joined.values())


def _under_rate(
    now: datetime, limit: Limit, through: list[datetime | None], spent: Spent | None
) -> Room:
    # A queued job could start at any moment, so it counts as starting now.
    span = timedelta(seconds=limit.period) + admission.START_SLACK
    lapses = [at for claimed in through if (at := (claimed or now) + span) > now]
    spent = spent or Spent(0, now + span)
    return Room(limit.starts - spent.starts - len(lapses), min([spent.first_lapses_at, *lapses]))


def _admit(turn: Pass, rooms: Mapping[str, Room]) -> None:
    # One more than fits, to carry the time at which there is room again.
    fronts = admission.at_limits({name: room.jobs + 1 for name, room in rooms.items()})
    ids = [job.id for front in fronts.values() for job in front]
    locked = {r.id: r for r in rows.lock(ids, wait=False) if r.stage == Stage.WAITS_FOR_LIMIT}
    passed, next_up = [], []
    for name, front in fronts.items():
        room, line = rooms[name], [locked[job.id] for job in front if job.id in locked]
        if len(line) < len(front):
            turn.call_back(name, rows.LOCKED_FOR)
        passed += line[: room.jobs]
        for row in line[room.jobs :]:
            if row.wake_at != room.wake_at:
                transitions.wake_at(row, room.wake_at)
                next_up.append(row)
    for row in passed:
        transitions.admit(row)
    rows.save(passed, *transitions.POSITION)
    rows.save(next_up, "wake_at")
    notify_rows(passed)
