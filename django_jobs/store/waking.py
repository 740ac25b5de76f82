"""Moving on the jobs whose time has come, and calling the gate for those that need it."""

from __future__ import annotations

from collections.abc import Callable

from django_jobs.models import GateTimer, Job
from django_jobs.models.job import Stage
from django_jobs.store import clock, gate, rows
from django_jobs.store.announce import announce_rows
from django_jobs.store.connection import CHUNK_ROWS, fetch, run, short_transaction
from django_jobs.store.dialects import commas

_TIMERS = GateTimer._meta.db_table
# A timer that is never due. Its row is the lock that admits one process at a time.
_LOCK_ID = -1


def advance(hurry: Callable[[str], bool] | None = None) -> bool:
    """Make one pass, and say whether it found anything. It leaves if another is under way.

    With `hurry`, it also treats the next job to wake, of a queue that `hurry` accepts, as due.
    """
    with short_transaction():
        if not _take_turn():
            return False
        now, sql = clock.now(), rows.dialect()
        due = f"{{0}} <= %s ORDER BY {{0}} LIMIT {CHUNK_ROWS}"
        params = [sql.value(now)]
        found = fetch(f"SELECT id FROM {Job._meta.db_table} WHERE {due.format('wake_at')}", params)
        timers = dict(
            fetch(f"SELECT id, gate_hash FROM {_TIMERS} WHERE {due.format('due_at')}", params)
        )
        early = _next_to_wake(hurry) if hurry and not (found or timers) else []
        locked = rows.lock([job_id for (job_id,) in found] + early, wait=False)
        woken = [row for row in locked if row.wake_at and (early or row.wake_at <= now)]

        for row in woken:
            if row.state == "scheduled":
                row.place(now, now, holds_key=row.stage == Stage.BETWEEN_ATTEMPTS)
            row.wake_at = None
        rows.save(woken, *rows.PLACE)
        announce_rows(row for row in woken if row.state == "queued")
        if timers:
            run(f"DELETE FROM {_TIMERS} WHERE id IN ({commas(timers)})")
        keys = {row.key_hash for row in woken if row.stage == Stage.WAITS_FOR_KEY}
        limits = {row.limit_hash for row in woken if row.stage == Stage.WAITS_FOR_LIMIT}
        gates = {name for name in (*keys, *limits, *timers.values()) if name}
        gate.Gate(now, hurry or (lambda queue_name: False)).open(
            {name for name in gates if name.startswith("k")},
            {name for name in gates if name.startswith("l")},
        )
        return bool(woken or timers)


def _take_turn() -> bool:
    query = f"SELECT 1 FROM {_TIMERS} WHERE id = {_LOCK_ID}"
    if fetch(f"{query} {rows.dialect().for_update(wait=False)}"):
        return True
    if fetch(query):
        return False
    GateTimer.objects.bulk_create([GateTimer(id=_LOCK_ID, gate_hash="lock")], ignore_conflicts=True)
    return _take_turn()


def _next_to_wake(hurry: Callable[[str], bool]) -> list[int]:
    waiting = Job.objects.filter(wake_at__isnull=False)
    queues = filter(hurry, waiting.values_list("queue_name", flat=True).distinct())
    first = waiting.filter(queue_name__in=list(queues)).order_by("wake_at", "id")[:1]
    return list(first.values_list("id", flat=True))
