"""Promotion: moving on the jobs and timers whose time has come, and then running admission.

A pass is one transaction, under a lock that only one process holds at a time. It takes a chunk of
the jobs whose `wake_at` has come and of the timers that are due, and hands admission the keys and
limits that they name. Whatever it cannot finish leaves a timer for a later pass.
"""

import logging
from collections.abc import Callable
from datetime import datetime
from functools import cache
from traceback import format_tb
from typing import Any

from django.db import Error
from django.db.models import Q

from django_jobs import logs
from django_jobs.api.keys import KEY, LIMIT
from django_jobs.concurrency import admission, keys, limits
from django_jobs.concurrency.admission import TIMERS, Hurry, Pass
from django_jobs.db import clock
from django_jobs.db.base import Floor
from django_jobs.db.connection import (
    CHUNK_ROWS,
    JOBS,
    current,
    fetch,
    short_transaction,
    write_transaction,
)
from django_jobs.db.dialects import dialect
from django_jobs.engine import finalize, liveness, workflow_timers
from django_jobs.models import Job, PausedQueue, Timer
from django_jobs.models.states import Reason, Stage
from django_jobs.store import rows, transitions
from django_jobs.store.rows import Row
from django_jobs.store.transitions import Ending
from django_jobs.store.wakeups import notify_rows
from django_jobs.workflows import batches

logger = logging.getLogger("django_jobs")

# A timer that is never due. Its row is the lock that admits one process at a time.
_LOCK_ID = -1


def promote_due(hurry: Hurry | None = None, floor: Floor | None = None) -> bool:
    """Make one pass, and say whether it found anything. It leaves if another is under way.

    With `hurry`, it also treats the next job to wake as due.
    """
    try:
        return _make_pass(hurry, floor, _admit)
    except Error:
        raise
    except Exception:
        # One key's trouble must not stop admission for all, so find out whose it is.
        return _make_pass(hurry, floor, _admit_one_by_one)


def _make_pass(
    hurry: Hurry | None, floor: Floor | None, admit: Callable[[Pass, set[str]], None]
) -> bool:
    # In a caller's transaction, a savepoint is what lets the pass be made again.
    with write_transaction() if current().in_atomic_block else short_transaction():
        if not _take_turn():
            return False
        now = clock.now()
        # Jobs that fall due together come in the order of their ids, which `ordered` relies on.
        ids = [job_id for (job_id,) in _due("id", JOBS, "wake_at", floor, now, then=", id")]
        timers = _due("id, kind, gate_hash, job_id", TIMERS, "due_at", floor, now)
        early = _next_to_wake(hurry) if hurry and not (ids or timers) else []
        locked = rows.lock(ids + early, wait=False)
        woken = [row for row in locked if row.wake_at and (early or row.wake_at <= now)]
        _wake(woken, now)
        admission.remove_timers([timer_id for timer_id, *_ in timers])

        subjects = {row.key_hash for row in woken if row.stage == Stage.WAITS_FOR_KEY}
        subjects |= {row.limit_hash for row in woken if row.stage == Stage.WAITS_FOR_LIMIT}
        for _, kind, subject, job_id in timers:
            if kind == Timer.Kind.BATCH:
                finalize.end(batches.members_to_cancel(int(subject), job_id), batches.STOPPED)
            else:
                subjects.add(subject)
        workflow_timers.look_at({job for _, kind, _, job in timers if kind == Timer.Kind.WORKFLOW})
        turn = Pass(now, _open_queues(), _racing_queues(), hurry)
        admit(turn, set(filter(None, subjects)))
        turn.save_timers()
        return bool(woken or timers)


def _admit(turn: Pass, subjects: set[str]) -> None:
    handed = keys.hand_on(turn, {each for each in subjects if each.startswith(KEY)})
    for ending, jobs in handed.to_end.items():
        finalize.end(jobs, ending)
    limits.admit(turn, handed.limits | {each for each in subjects if each.startswith(LIMIT)})


def _admit_one_by_one(turn: Pass, subjects: set[str]) -> None:
    """Where admission raises for a key or a limit, its first waiting job fails with the reason."""
    for subject in subjects:
        timers_before = len(turn.timers)
        try:
            with write_transaction():
                _admit(turn, {subject})
        except Error:
            raise
        except Exception as error:
            del turn.timers[timers_before:]
            turn.come_back(subject, rows.LOCKED_FOR)
            blocked = Job.objects.filter(
                Q(key_hash=subject) | Q(limit_hash=subject), state="blocked"
            )
            first = list(blocked.exclude(stage=0).order_by("id").values_list("id", flat=True)[:1])
            locked = [r for r in rows.lock_with_batches(first, wait=False) if r.state == "blocked"]
            # Only its class, since the message may quote any of the line's arguments.
            reason = f"Its key or limit could not be handled: {type(error).__name__}."
            frames = "".join(format_tb(error.__traceback__))
            for row in locked:
                about = logs.about(row.id, row.name, row.queue_name, row.attempts)
                logger.warning("Job #%s: %s\n%s", row.id, reason, frames, extra=about)
            finalize.end(locked, Ending("failed", "Admission failed", reason))


def _open_queues() -> Callable[[str], bool]:
    """Tells whether a queue's jobs can start. Few passes ask, so nothing is read until one does."""

    @cache
    def is_open(queue_name: str) -> bool:
        workers = liveness.live()
        # With no worker at all, the jobs run in their callers.
        is_served = not workers or any(worker.serves(queue_name) for worker in workers)
        return is_served and not PausedQueue.objects.filter(name=queue_name).exists()

    return is_open


def _racing_queues() -> Callable[[str, str], bool]:
    workers = cache(lambda: list(liveness.live()))

    def is_raced_by(queue_name: str, rival: str) -> bool:
        others = [worker for worker in workers() if not worker.serves(queue_name)]
        return len(others) < len(workers()) and any(worker.serves(rival) for worker in others)

    return is_raced_by


def _take_turn() -> bool:
    """Lock the row that allows one pass at a time, creating it if need be. False if it is held."""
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


def _due(
    columns: str, table: str, moment: str, floor: Floor | None, now: datetime, then: str = ""
) -> list[Any]:
    sql = dialect()
    due, moments = ("BETWEEN %s AND %s", [floor.moment, now]) if floor else ("<= %s", [now])
    query = f"SELECT {columns} FROM {table} WHERE {moment} {due} ORDER BY {moment}{then}"
    return fetch(f"{query} {sql.limit(CHUNK_ROWS)}", sql.values(moments))


def _next_to_wake(hurry: Hurry) -> list[int]:
    waiting = Job.objects.filter(wake_at__isnull=False)
    waiting = waiting.exclude(limit_hash__in=hurry.probed, stage=Stage.WAITS_FOR_LIMIT)
    if not hurry.timeouts:
        waiting = waiting.exclude(state="scheduled", reason=Reason.AWAITS_SIGNAL)
        # The timer of an At() keeps its date too, or a subscription would expire as it is created.
        waiting = waiting.exclude(state="scheduled", event_action="due", started_at=None)
    queues = filter(hurry.serves, waiting.values_list("queue_name", flat=True).distinct())
    first = waiting.filter(queue_name__in=list(queues)).order_by("wake_at", "id")[:1]
    return list(first.values_list("id", flat=True))


def _wake(woken: list[Row], now: datetime) -> None:
    for row in woken:
        if row.state == "scheduled":
            transitions.make_due(row, now)
        transitions.wake_at(row, None)
    rows.save(woken, *transitions.POSITION)
    notify_rows(row for row in woken if row.state == "queued")
