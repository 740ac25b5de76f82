"""Putting a workflow to sleep, and waking it, so that no wake-up is lost.

A workflow's waiting steps say what it waits for. Whether one of them is over is decided in one
place, `_read`, and only under the job's row lock. The recorder asks when the job suspends, and so
sees every signal and every batch of children that was committed before.

Whoever commits one later calls `wake`. That never waits for a lock, since a sender is in a user's
transaction and a child holds its batch. It resumes the job if it can, and otherwise leaves a timer,
which has a worker ask again after the commit.
"""

from collections.abc import Collection, Sequence
from datetime import datetime

from django_jobs.db import clock
from django_jobs.db.base import commas
from django_jobs.db.connection import chunks, fetch
from django_jobs.db.dialects import dialect
from django_jobs.models import Batch, Signal, Step, Timer
from django_jobs.models.states import ENDED, WAITS, Reason
from django_jobs.store import rows, transitions
from django_jobs.store.rows import Row
from django_jobs.store.steps import STEPS
from django_jobs.store.transitions import Wait
from django_jobs.store.wakeups import notify, notify_rows

# Of several waits at once, the job shows the one that comes first here.
_REASONS = {
    Step.Kind.SIGNAL: Reason.AWAITS_SIGNAL,
    Step.Kind.CALL: Reason.AWAITS_CHILDREN,
    Step.Kind.GATHER: Reason.AWAITS_CHILDREN,
    Step.Kind.SLEEP: Reason.SLEEPS,
}


def of(ids: Collection[int], now: datetime) -> dict[int, Wait]:
    """What each of these locked jobs waits for. One that can go on is left out."""
    waits: dict[int, Wait] = {}
    for chunk in chunks(ids):
        waits |= _read(chunk, now)
    return waits


def wake(ids: Collection[int]) -> None:
    """Call this in the transaction that sends these jobs a signal, or ends their last child."""
    for chunk in chunks(ids):
        found = rows.select("id, queue_name, state, reason", chunk)
        # A running job is not locked, since its outcome would have to wait for our commit.
        waiting = [i for i, _, state, reason in found if state == "scheduled" and reason in WAITS]
        resumed = resume(rows.lock(waiting, wait=False))
        others = {
            job_id: queue_name
            for job_id, queue_name, state, reason in found
            if job_id not in resumed and (state not in ENDED or reason == Reason.MERGED)
        }
        if others:
            look_again(others)
            notify(dict.fromkeys(others.values(), 0))


def resume(locked: Sequence[Row]) -> set[int]:
    """Send on those of the jobs whose wait is over, and return their ids."""
    waiting, now = [row for row in locked if row.is_waiting], clock.now()
    waits = of([row.id for row in waiting], now)
    ready = [row for row in waiting if row.id not in waits]
    for row in ready:
        row.run_after = now
        transitions.make_due(row, now)
    rows.save(ready, *transitions.POSITION, "run_after")
    notify_rows(ready)
    return {row.id for row in ready}


def look_again(ids: Collection[int], delay: float = 0) -> None:
    due = clock.after(delay)
    Timer.objects.bulk_create(
        Timer(kind=Timer.Kind.WORKFLOW, subject="", due_at=due, job_id=job_id) for job_id in ids
    )


def skip_sleeps(ids: Collection[int]) -> set[int]:
    """End the sleeps of these locked jobs, and return the ids of those that had one."""
    sleeps = Step.objects.filter(job__in=ids, kind=Step.Kind.SLEEP, state=Step.State.WAITING)
    if sleepers := set(sleeps.values_list("job", flat=True)):
        sleeps.update(state=Step.State.DONE, finished_at=clock.now())
    return sleepers


def _read(ids: list[int], now: datetime) -> dict[int, Wait]:
    # Subqueries that return a value are looked up row by row, whatever the statistics say.
    found = fetch(
        f"""SELECT job_id, kind, {dialect().moment("due_at")}, batch_id,
            (SELECT 1 FROM {Signal._meta.db_table} AS sent
                WHERE sent.job_id = step.job_id AND sent.name_hash = step.signal_hash LIMIT 1),
            (SELECT 1 FROM {Batch._meta.db_table} AS children
                WHERE children.id = step.batch_id AND children.finished_at IS NULL)
        FROM {STEPS} AS step WHERE job_id IN ({commas(ids)}) AND state = '{Step.State.WAITING}'"""
    )
    order, over = list(_REASONS), set()
    waits: dict[int, Wait] = {}
    for job_id, kind, due_at, batch_id, has_signal, has_children in sorted(
        found, key=lambda step: order.index(step[1])
    ):
        until = due_at and clock.read(due_at)
        if has_signal or (batch_id and not has_children) or (until and until <= now):
            over.add(job_id)
        reason, earlier = waits.get(job_id, (_REASONS[kind], None))
        waits[job_id] = Wait(reason, min(filter(None, (earlier, until)), default=None))
    return {job_id: wait for job_id, wait in waits.items() if job_id not in over}
