"""Moving on the jobs whose time has come, and calling the gate for those that need it."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime
from typing import Any

from django_jobs.api.keys import KEY, LIMIT
from django_jobs.concurrency import admission, keys, limits, merging
from django_jobs.concurrency.admission import TIMERS
from django_jobs.db import clock
from django_jobs.db.connection import CHUNK_ROWS, JOBS, fetch, short_transaction
from django_jobs.db.dialects import dialect
from django_jobs.engine import finalize
from django_jobs.models import Job, Timer
from django_jobs.models.job import Stage
from django_jobs.store import rows, transitions
from django_jobs.store.rows import Row
from django_jobs.store.wakeups import notify_rows
from django_jobs.workflows import batches

# A timer that is never due. Its row is the lock that admits one process at a time.
_LOCK_ID = -1


def promote_due(hurry: Callable[[str], bool] | None = None) -> bool:
    """Make one pass, and say whether it found anything. It leaves if another is under way.

    With `hurry`, it also treats the next job to wake, of a queue that `hurry` accepts, as due.
    """
    with short_transaction():
        if not _take_turn():
            return False
        now = clock.now()
        # Jobs that fall due together come in the order of their ids, which `ordered` relies on.
        ids = [job_id for (job_id,) in _due("id", JOBS, "wake_at", now, then=", id")]
        timers = _due("id, kind, gate_hash, job_id", TIMERS, "due_at", now)
        early = _next_to_wake(hurry) if hurry and not (ids or timers) else []
        locked = rows.lock(ids + early, wait=False)
        woken = [row for row in locked if row.wake_at and (early or row.wake_at <= now)]
        _wake(woken, now)
        admission.remove_timers([timer_id for timer_id, *_ in timers])

        gates = {name for _, _, name, _ in timers}
        gates |= {row.key_hash for row in woken if row.stage == Stage.WAITS_FOR_KEY}
        gates |= {row.limit_hash for row in woken if row.stage == Stage.WAITS_FOR_LIMIT}
        for _, kind, name, job_id in timers:
            if kind == Timer.Kind.BATCH:
                finalize.end(batches.members_to_cancel(int(name), job_id), batches.STOPPED)
        turn = admission.Pass(now, hurry or (lambda queue_name: False))
        reached, merged = keys.hand_on(turn, _of_kind(KEY, gates))
        finalize.end(merged, merging.MERGED)
        limits.let_through(turn, reached | _of_kind(LIMIT, gates))
        Timer.objects.bulk_create(turn.timers)
        return bool(woken or timers)


def _take_turn() -> bool:
    sql = dialect()
    # One long line of waiting jobs inflates PostgreSQL's estimates until it compiles our queries.
    no_jit = "set_config('jit', 'off', true)" if sql.vendor == "postgresql" else "1"
    query = f"SELECT {no_jit} FROM {TIMERS} WHERE id = {_LOCK_ID}"
    if fetch(f"{query} {sql.for_update(wait=False)}"):
        return True
    if fetch(query):
        return False
    Timer.objects.bulk_create([Timer(id=_LOCK_ID, kind=Timer.Kind.LOCK)], ignore_conflicts=True)
    return _take_turn()


def _due(columns: str, table: str, moment: str, now: datetime, then: str = "") -> list[Any]:
    sql = dialect()
    query = f"SELECT {columns} FROM {table} WHERE {moment} <= %s ORDER BY {moment}{then}"
    return fetch(f"{query} {sql.limit(CHUNK_ROWS)}", sql.values([now]))


def _next_to_wake(hurry: Callable[[str], bool]) -> list[int]:
    waiting = Job.objects.filter(wake_at__isnull=False)
    queues = filter(hurry, waiting.values_list("queue_name", flat=True).distinct())
    first = waiting.filter(queue_name__in=list(queues)).order_by("wake_at", "id")[:1]
    return list(first.values_list("id", flat=True))


def _wake(woken: list[Row], now: datetime) -> None:
    for row in woken:
        if row.state == "scheduled":
            transitions.make_due(row, now)
        transitions.wake_at(row, None)
    rows.save(woken, *transitions.POSITION)
    notify_rows(row for row in woken if row.state == "queued")


def _of_kind(kind: str, gates: set[str]) -> set[str]:
    return {name for name in gates if name and name.startswith(kind)}
