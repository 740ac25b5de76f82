"""How limits, breakers, keys and groups stand. Each query reads a bounded number of jobs."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from django_jobs.api import registry
from django_jobs.api.limits import Limit
from django_jobs.concurrency import breakers, names, room
from django_jobs.db import clock
from django_jobs.db.connection import fetch
from django_jobs.db.dialects import dialect
from django_jobs.models import Job, LimitState, Timer
from django_jobs.models.fields import to_utc
from django_jobs.models.job import CLAIM_ORDER
from django_jobs.models.states import Stage
from django_jobs.store import rows

# The most jobs of one state that are read to find the busiest limits, and the largest groups.
LIMIT_SAMPLE = 20_000
GROUP_SAMPLE = 200_000


@dataclass(frozen=True, kw_only=True)
class LimitStatus:
    limit_hash: str
    name: str
    # None if its jobs have all gone, or no longer declare it.
    limit: Limit | None
    # Unless `is_exact`, at least so many wait.
    waiting: int
    is_exact: bool
    oldest_wait: float
    running: int
    held_until: datetime | None
    failures: int
    tripped_at: datetime | None
    probe_at: datetime | None
    last_error: str


@dataclass(frozen=True)
class GroupStatus:
    group_hash: int
    name: str
    # Queued and blocked jobs. Unless `is_exact`, there are at least so many.
    waiting: int
    is_exact: bool


@dataclass(frozen=True)
class Obstacle:
    """What a blocked job waits for. "turn" is for a job that admission has yet to reach."""

    kind: Literal["key", "debounce", "concurrency", "rate", "hold", "breaker", "turn"]
    limit_name: str = ""
    holder_id: int | None = None
    until: datetime | None = None


def limits(most: int = 50) -> list[LimitStatus]:
    """The limits that are tripped, and then those that have the most waiting or running jobs."""
    now, sql = clock.now(), dialect()
    # A job that waits for its chain or its key has yet to reach its limit.
    reached = f"CASE WHEN stage = {Stage.WAITS_FOR_LIMIT} THEN limit_hash END"
    figures = f"{reached}, COUNT(*), {sql.moment('MIN(run_after)')}"
    blocked, is_exact = _sample("blocked", figures, "limit_hash, stage, run_after", LIMIT_SAMPLE)
    running, _ = _sample("running", "limit_hash, COUNT(*)", "limit_hash", LIMIT_SAMPLE)
    waiting = {row[0]: row for row in sorted(blocked, key=lambda row: -row[1]) if row[0]}
    tripped = LimitState.objects.exclude(tripped_at=None).order_by("tripped_at")
    held = Timer.objects.filter(kind=Timer.Kind.HOLD, due_at__gt=now)
    candidates = [
        *tripped.values_list("pk", flat=True)[:most],
        *waiting,
        *held.values_list("subject", flat=True)[:most],
        *(row[0] for row in running if row[0]),
    ]
    shown = list(dict.fromkeys(candidates))[:most]
    used, states = room.usage(shown, now), LimitState.objects.in_bulk(shown)
    examples = sql.fronts(
        "djobs_limited",
        "limit_hash, name, payload",
        "limit_hash = %s",
        ", ".join(f"{column} DESC" for column in ("stage", *CLAIM_ORDER)),
        [(1, limit_hash) for limit_hash in shown],
    )
    jobs = {limit_hash: (name, payload) for limit_hash, name, payload in examples}

    found = []
    for limit_hash in shown:
        state, job = states.get(limit_hash) or LimitState(), jobs.get(limit_hash)
        _, count, since = waiting.get(limit_hash, (None, 0, now))
        limit = registry.options_of(job[0]).limit if job else None
        # A breaker that the code has dropped stops nothing.
        has_tripped = state.tripped_at and (job is None or (limit and limit.breaker))
        if job or state.name:
            found.append(
                LimitStatus(
                    limit_hash=limit_hash,
                    name=names.of_limit(*job) if job else state.name,
                    limit=limit,
                    waiting=count,
                    is_exact=is_exact,
                    oldest_wait=max((now - clock.read(since)).total_seconds(), 0),
                    running=len(used[limit_hash].running),
                    held_until=used[limit_hash].held_until,
                    failures=state.failures,
                    tripped_at=to_utc(state.tripped_at) if has_tripped else None,
                    probe_at=to_utc(state.probe_at) if has_tripped else None,
                    last_error=state.last_error if state.failures else "",
                )
            )
    return found


def largest_groups(most: int = 10) -> list[GroupStatus]:
    """The tenants, or other groups, that have the most waiting jobs."""
    counts: Counter[int] = Counter()
    examples: dict[int, int] = {}
    is_exact = True
    for state in ("queued", "blocked"):
        figures = "group_hash, COUNT(*), MIN(id)"
        found, is_whole = _sample(state, figures, "group_hash, id", GROUP_SAMPLE)
        counts.update({group: count for group, count, _ in found if group})
        examples |= {group: job_id for group, _, job_id in found}
        is_exact &= is_whole
    largest = dict(counts.most_common(most))
    jobs = rows.select("group_hash, name, payload", [examples[group] for group in largest])
    shown = {group: names.of_group(name, payload) for group, name, payload in jobs}
    return [GroupStatus(g, shown[g], count, is_exact) for g, count in largest.items() if g in shown]


def obstacle(job: Job) -> Obstacle | None:
    """What keeps a blocked job waiting, if that is its key or its limit."""
    now = clock.now()
    if job.stage == Stage.WAITS_FOR_KEY:
        line = Job.objects.filter(key_hash=job.key_hash, stage__gt=Stage.OUTSIDE)
        first = line.order_by("stage", "id").values_list("id", flat=True).first()
        if first not in (None, job.pk):
            return Obstacle("key", holder_id=first)
        due = to_utc(job.run_after)
        return Obstacle("debounce", until=due) if due > now else Obstacle("turn")
    if job.stage != Stage.WAITS_FOR_LIMIT or not job.limit_hash:
        return None
    name, limit = names.of_limit(job.name, job.payload), registry.options_of(job.name).limit
    used = room.usage([job.limit_hash], now)[job.limit_hash]
    if used.held_until:
        return Obstacle("hold", name, until=used.held_until)
    if state := breakers.tripped({job.limit_hash: limit}).get(job.limit_hash):
        return Obstacle("breaker", name, until=state.probe_at)
    free = used.room(limit, now)
    if free.jobs:
        return Obstacle("turn", name)
    return Obstacle("rate" if free.grows_at else "concurrency", name, until=free.grows_at)


def _sample(state: str, figures: str, columns: str, most: int) -> tuple[list[Any], bool]:
    """Group the first jobs of a state by the first figure, and say whether those were all."""
    sql = dialect()
    found = fetch(f"""
        SELECT {figures} FROM (
            SELECT {columns} FROM {sql.by_state} WHERE state = '{state}'
            ORDER BY {", ".join(CLAIM_ORDER)} {sql.limit(most)}
        ) AS sample GROUP BY 1""")
    return found, sum(row[1] for row in found) < most
