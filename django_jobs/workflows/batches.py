"""Creating a batch, counting its members as they end, and enqueueing its callbacks."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace

from django_jobs.api.calls import Call
from django_jobs.db import clock
from django_jobs.db.connection import write_transaction
from django_jobs.models import Batch
from django_jobs.models.fields import to_project
from django_jobs.models.job import Stage
from django_jobs.serialization import codec
from django_jobs.store import insert, rows
from django_jobs.store.claims import ATTEMPT, BATCH, ID, ClaimedRow


def create(
    calls: Iterable[Call], name: str, allow_failures: bool, callbacks: Mapping[str, Call]
) -> Batch:
    """One transaction, so that no member can end before the total is known."""

    def members() -> Iterator[Call]:
        for call in calls:
            batch.total += call.is_current
            yield replace(call, batch_id=batch.pk)

    with write_transaction():
        batch = Batch.objects.create(
            name=name,
            allow_failures=allow_failures,
            callbacks_json=codec.dumps({when: asdict(call) for when, call in callbacks.items()}),
            created_at=to_project(clock.now()),
        )
        insert.insert_many(members())
        _save(batch)
    return batch


def count(endings: Iterable[tuple[int | None, str]], step: int = 1) -> list[int]:
    """Count members of locked batches that have ended, or with a step of -1, have come back.

    Returns the batches that have just met a failure which they do not allow.
    """
    counts: dict[int, Counter[str]] = defaultdict(Counter)
    for (batch_id, state), number in Counter(endings).items():
        if batch_id is not None:
            counts[batch_id][state] += step * number
    just_stopped = []
    for batch_id, change in counts.items():
        # A locking read sees the latest counts at any isolation level. Given a list of ids,
        # MySQL might scan the table, and wait for a batch that is still being created.
        for batch in Batch.objects.filter(pk=batch_id).select_for_update():
            if step < 0:
                batch.is_stopped = False
            elif change["failed"] and not (batch.allow_failures or batch.is_stopped):
                batch.is_stopped = True
                just_stopped.append(batch_id)
            batch.done += change["done"]
            batch.failed += change["failed"]
            batch.cancelled += change["cancelled"]
            _save(batch)
    return just_stopped


def lock_sole(ids: Collection[int]) -> int | None:
    """Lock and return the batch of these running jobs, if counting them is all that they need."""
    match rows.select("DISTINCT batch_id, is_current, stage, chain_id", ids):
        case [(int() as batch_id, True, Stage.OUTSIDE, None)]:
            free = Batch.objects.filter(pk=batch_id).select_for_update(skip_locked=True)
            return batch_id if free.values_list("pk") else None
    return None


def stopped(batch_ids: Collection[int | None]) -> set[int]:
    """Of these batches, those whose members may no longer start."""
    if not (wanted := {batch_id for batch_id in batch_ids if batch_id}):
        return set()
    return set(Batch.objects.filter(pk__in=wanted, is_stopped=True).values_list("pk", flat=True))


def halted(claimed_jobs: Sequence[ClaimedRow]) -> list[ClaimedRow]:
    """The claimed members that must not start, and that `settle.stop_batch` has yet to reach."""
    if not (batch_ids := stopped({claimed[BATCH] for claimed in claimed_jobs})):
        return []
    new = [t[ID] for t in claimed_jobs if t[BATCH] in batch_ids and t[ATTEMPT] == 1]
    found = rows.select("id, is_current, chain_index + snoozes + refunds", new)
    ids = {job_id for job_id, is_member, earlier in found if is_member and not earlier}
    return [claimed for claimed in claimed_jobs if claimed[ID] in ids]


def _save(batch: Batch) -> None:
    batch.finished_at = None if batch.pending else to_project(clock.now())
    names = ["total", "done", "failed", "cancelled", "is_stopped", "finished_at"]
    earned = {
        "catch": batch.failed,
        "then": batch.done == batch.total,
        "finally_": not batch.pending,
    }
    if any(earned.values()):
        waiting = codec.loads(batch.callbacks_json)
        for when in [when for when in earned if earned[when] and when in waiting]:
            insert.insert_one(
                Call(**waiting.pop(when) | {"batch_id": batch.pk, "is_current": False})
            )
            batch.callbacks_json = codec.dumps(waiting)
            names.append("callbacks_json")
    Batch.objects.filter(pk=batch.pk).update(**{name: getattr(batch, name) for name in names})
