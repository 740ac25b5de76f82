"""Counting a batch's members as they end, earning its callbacks, and stopping it.

The counts change only under the batch's row lock, in the transaction that ends the member. A
callback leaves the row in the transaction that enqueues it, so it is enqueued exactly once.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from django_jobs.api.calls import Call
from django_jobs.db import clock
from django_jobs.db.connection import CHUNK_ROWS, chunks, current, fetch
from django_jobs.db.dialects import dialect
from django_jobs.models import Batch, Job, Timer
from django_jobs.models.fields import to_project
from django_jobs.models.states import ENDED, Reason, Stage
from django_jobs.store import rows
from django_jobs.store.claims import ClaimedJob
from django_jobs.store.rows import LOCKED_FOR, Row
from django_jobs.store.transitions import CANCELLED, Ending
from django_jobs.workflows import callbacks

STOPPED = Ending(
    "cancelled",
    "Batch failed",
    "Cancelled because another member of its batch failed.",
    Reason.BATCH_FAILED,
)
_COUNTS = ("total", "done", "failed", "cancelled", "is_stopped", "finished_at")


class Counted(NamedTuple):
    # The callbacks that have just been earned.
    callbacks: list[Call]
    # The batches that have just met a failure which they do not allow.
    just_stopped: list[int]
    # The workflows whose last child has just ended.
    parents: set[int]


def create(name: str, allow_failures: bool, waiting: Mapping[str, Call], **fields: int) -> Batch:
    return Batch.objects.create(
        name=name,
        allow_failures=allow_failures,
        callbacks_json=callbacks.dumps(waiting),
        created_at=to_project(clock.now()),
        **fields,
    )


def count(endings: Iterable[tuple[int | None, str]], step: int = 1) -> Counted:
    """Count members of locked batches that have ended, or with a step of -1, have come back."""
    counts: dict[int, Counter[str]] = defaultdict(Counter)
    for (batch_id, state), number in Counter(endings).items():
        if batch_id is not None:
            counts[batch_id][state] += step * number
    counted = Counted([], [], set())
    for ids in _sets(counts):
        # A locking read sees the latest counts at any isolation level.
        found = list(Batch.objects.filter(pk__in=ids).select_for_update())
        for batch in found:
            change = counts[batch.pk]
            if step < 0:
                batch.is_stopped = False
            elif change["failed"] and not (batch.allow_failures or batch.is_stopped):
                batch.is_stopped = True
                counted.just_stopped.append(batch.pk)
            batch.done += change["done"]
            batch.failed += change["failed"]
            batch.cancelled += change["cancelled"]
            if batch.parent_id and not batch.pending:
                counted.parents.add(batch.parent_id)
        counted.callbacks.extend(save(*found))
    return counted


def save(*locked: Batch) -> list[Call]:
    """Save the counts of batches, and return the callbacks that they have earned."""
    now, calls = to_project(clock.now()), []
    # The batches of many workflows mostly end alike, and then share a statement.
    alike: dict[tuple[tuple[str, Any], ...], list[int]] = defaultdict(list)
    for batch in locked:
        batch.finished_at = None if batch.pending else now
        earned = _take_earned(batch)
        names = (*_COUNTS, "callbacks_json") if earned else _COUNTS
        alike[tuple((name, getattr(batch, name)) for name in names)].append(batch.pk)
        calls += [replace(call, batch_id=batch.pk, is_current=False) for call in earned]
    for values, ids in alike.items():
        Batch.objects.filter(pk__in=ids).update(**dict(values))
    return calls


def write_off_deleted(batch_id: int) -> list[Call]:
    """Take a batch's deleted members out of its counts, and return what that earns."""
    for batch in Batch.objects.filter(pk=batch_id, parent_id=None).select_for_update():
        if any(deleted := batch.count_deleted()):
            batch.total -= sum(deleted)
            batch.failed -= deleted[0]
            batch.cancelled -= deleted[1]
            batch.is_stopped = batch.is_stopped and bool(batch.failed)
            return save(batch)
    return []


def set_cancelled(batch_ids: Collection[int], is_cancelled: bool) -> None:
    for ids in _sets(batch_ids):
        Batch.objects.filter(pk__in=ids).update(is_cancelled=is_cancelled)


def lock_sole(ids: Collection[int]) -> int | None:
    """If these running jobs are plain members of one batch, lock it and return its id.

    A plain member has no key, limit or chain. None also if someone else has the batch locked.
    """
    match rows.select("DISTINCT batch_id, is_current, stage, chain_id", ids):
        case [(int() as batch_id, True, Stage.OUTSIDE, None)]:
            free = Batch.objects.filter(pk=batch_id).select_for_update(skip_locked=True)
            return batch_id if free.values_list("pk") else None
    return None


def falling_with_their_batch(jobs: Iterable[Row]) -> dict[int, Ending]:
    """Of these jobs, those that must not start because of their batch, with how they end.

    After a failure, a member that has started may finish, as may a chain whose first link has.
    """
    members = [row for row in jobs if row.batch_id and row.is_current and row.state not in ENDED]
    halted = _halted({row.batch_id for row in members})
    return {
        row.id: ending
        for row in members
        if (ending := halted.get(row.batch_id))
        and (ending is CANCELLED or not (row.starts or row.chain_index))
    }


def must_not_start(claimed_jobs: Sequence[ClaimedJob]) -> set[int]:
    """The ids of the claimed members that their batch's failure or cancelling has yet to reach."""
    if not (halted := _halted({claimed.batch_id for claimed in claimed_jobs})):
        return set()
    members = rows.read([claimed.id for claimed in claimed_jobs if claimed.batch_id in halted])
    return set(falling_with_their_batch(members))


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
    if _halted([batch_id]).get(batch_id) is not STOPPED:
        return []
    if len(locked) < len(ids):
        next_id, delay = first, LOCKED_FOR
    Timer.objects.create(
        kind=Timer.Kind.BATCH, subject=str(batch_id), due_at=clock.after(delay), job_id=next_id
    )
    falling = falling_with_their_batch(row for row in locked if row.state != "running")
    return [row for row in locked if row.id in falling]


def _halted(batch_ids: Collection[int | None]) -> dict[int | None, Ending]:
    if not (wanted := {batch_id for batch_id in batch_ids if batch_id}):
        return {}
    found = fetch(
        f"SELECT id, is_cancelled FROM {Batch._meta.db_table}"
        f" WHERE {dialect().has_id(wanted)} AND (is_cancelled OR is_stopped)"
    )
    return {batch_id: CANCELLED if is_cancelled else STOPPED for batch_id, is_cancelled in found}


def _take_earned(batch: Batch) -> list[Call]:
    is_earned = {
        "catch": batch.failed,
        "then": batch.done == batch.total,
        "finally_": not batch.pending,
    }
    waiting = callbacks.loads(batch.callbacks_json) if any(is_earned.values()) else {}
    if earned := [waiting.pop(when) for when in is_earned if is_earned[when] and when in waiting]:
        batch.callbacks_json = callbacks.dumps(waiting)
    return earned


def _sets(batch_ids: Collection[int]) -> Iterable[list[int]]:
    # Given a list of ids, MySQL might scan the table, and wait for a batch that is being created.
    if batch_ids and current().vendor == "mysql":
        return ([batch_id] for batch_id in batch_ids)
    return chunks(batch_ids)
