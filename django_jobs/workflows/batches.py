"""Counting a batch's members as they end, earning its callbacks, and stopping it.

The counts change only under the batch's row lock, in the transaction that ends the member. A
callback leaves the row in the transaction that enqueues it, so it is enqueued exactly once.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from django_jobs.api.calls import Call
from django_jobs.db import clock
from django_jobs.db.connection import CHUNK_ROWS
from django_jobs.models import Batch, Job, Timer
from django_jobs.models.fields import to_project
from django_jobs.models.job import ENDED, Reason, Stage
from django_jobs.store import rows
from django_jobs.store.claims import ClaimedJob
from django_jobs.store.rows import LOCKED_FOR, Row
from django_jobs.store.transitions import Ending
from django_jobs.workflows import callbacks

STOPPED = Ending(
    "cancelled",
    "Batch failed",
    "Cancelled because another member of its batch failed.",
    Reason.BATCH_FAILED,
)


class Counted(NamedTuple):
    # The callbacks that have just been earned.
    callbacks: list[Call]
    # The batches that have just met a failure which they do not allow.
    just_stopped: list[int]


def create(name: str, allow_failures: bool, waiting: Mapping[str, Call]) -> Batch:
    return Batch.objects.create(
        name=name,
        allow_failures=allow_failures,
        callbacks_json=callbacks.dumps(waiting),
        created_at=to_project(clock.now()),
    )


def count(endings: Iterable[tuple[int | None, str]], step: int = 1) -> Counted:
    """Count members of locked batches that have ended, or with a step of -1, have come back."""
    counts: dict[int, Counter[str]] = defaultdict(Counter)
    for (batch_id, state), number in Counter(endings).items():
        if batch_id is not None:
            counts[batch_id][state] += step * number
    counted = Counted([], [])
    for batch_id, change in counts.items():
        # A locking read sees the latest counts at any isolation level. Given a list of ids,
        # MySQL might scan the table, and wait for a batch that is still being created.
        for batch in Batch.objects.filter(pk=batch_id).select_for_update():
            if step < 0:
                batch.is_stopped = False
            elif change["failed"] and not (batch.allow_failures or batch.is_stopped):
                batch.is_stopped = True
                counted.just_stopped.append(batch_id)
            batch.done += change["done"]
            batch.failed += change["failed"]
            batch.cancelled += change["cancelled"]
            counted.callbacks.extend(save(batch))
    return counted


def save(batch: Batch) -> list[Call]:
    """Save the counts of a locked batch, and return the callbacks that they have earned."""
    batch.finished_at = None if batch.pending else to_project(clock.now())
    names = ["total", "done", "failed", "cancelled", "is_stopped", "finished_at"]
    is_earned = {
        "catch": batch.failed,
        "then": batch.done == batch.total,
        "finally_": not batch.pending,
    }
    waiting = callbacks.loads(batch.callbacks_json) if any(is_earned.values()) else {}
    if earned := [waiting.pop(when) for when in is_earned if is_earned[when] and when in waiting]:
        batch.callbacks_json = callbacks.dumps(waiting)
        names.append("callbacks_json")
    Batch.objects.filter(pk=batch.pk).update(**{name: getattr(batch, name) for name in names})
    return [replace(call, batch_id=batch.pk, is_current=False) for call in earned]


def lock_sole(ids: Collection[int]) -> int | None:
    """Lock and return the batch of these running jobs, if counting them is all that they need."""
    match rows.select("DISTINCT batch_id, is_current, stage, chain_id", ids):
        case [(int() as batch_id, True, Stage.OUTSIDE, None)]:
            free = Batch.objects.filter(pk=batch_id).select_for_update(skip_locked=True)
            return batch_id if free.values_list("pk") else None
    return None


def falling_with_their_batch(jobs: Iterable[Row]) -> list[Row]:
    """Of these jobs, the members of stopped batches that have not started.

    A member that has started may finish, as may a chain whose first link has.
    """
    members = [row for row in jobs if row.batch_id and row.is_current and row.state not in ENDED]
    unstarted = [row for row in members if not (row.starts or row.chain_index)]
    stopped = _stopped({row.batch_id for row in unstarted})
    return [row for row in unstarted if row.batch_id in stopped]


def must_not_start(claimed_jobs: Sequence[ClaimedJob]) -> set[int]:
    """The ids of the claimed members that `members_to_cancel` has yet to reach."""
    if not (stopped := _stopped({claimed.batch_id for claimed in claimed_jobs})):
        return set()
    members = rows.read([claimed.id for claimed in claimed_jobs if claimed.batch_id in stopped])
    return {row.id for row in falling_with_their_batch(members)}


def members_to_cancel(batch_id: int, from_id: int = 0) -> list[Row]:
    """Lock a chunk of a stopped batch's waiting members, and leave a timer for the rest.

    Cancelling a large batch all at once would hold its lock, and admission, for too long.
    """
    unfinished = Job.objects.filter(batch=batch_id, finished_at=None).values_list("pk", flat=True)
    if (first := unfinished.filter(pk__gte=from_id).order_by("pk").first()) is None:
        return []
    # A range of ids is quick under any plan, where a LIMIT may sort the whole batch.
    next_id, delay = first + CHUNK_ROWS, 0.0
    ids = list(unfinished.filter(pk__gte=first, pk__lt=next_id).exclude(state="running"))
    locked = rows.lock_with_batches(ids, wait=False)
    if not _stopped([batch_id]):
        return []
    if len(locked) < len(ids):
        next_id, delay = first, LOCKED_FOR
    Timer.objects.create(
        kind=Timer.Kind.BATCH, subject=str(batch_id), due_at=clock.after(delay), job_id=next_id
    )
    return falling_with_their_batch(row for row in locked if row.state != "running")


def _stopped(batch_ids: Collection[int | None]) -> set[int]:
    if not (wanted := {batch_id for batch_id in batch_ids if batch_id}):
        return set()
    return set(Batch.objects.filter(pk__in=wanted, is_stopped=True).values_list("pk", flat=True))
