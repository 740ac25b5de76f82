"""Enqueueing one job, many, a chain or a batch, always in the caller's transaction.

A call that carries a refusal is stored as a failed job, so that its cause is seen and mailed.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from django.db.backends.base.base import BaseDatabaseWrapper

from django_jobs.api.calls import Call, require_call
from django_jobs.db.connection import current, write_transaction
from django_jobs.engine import finalize
from django_jobs.models import Batch, Job
from django_jobs.store import insert, rows
from django_jobs.store.transitions import Ending
from django_jobs.store.wakeups import notify
from django_jobs.utils.text import printable
from django_jobs.workflows import batches

# Up to so many jobs, an INSERT for each takes no more round trips than one for all in a savepoint.
_FEW = 4


def one(call: Call) -> Job:
    if _is_refused(call):
        return Job.objects.get(pk=_store_as_failed([call])[0])
    db = current()
    job = insert.insert_one(call, db)
    notify({call.queue_name: job.state == "queued"}, db)
    return job


def many(calls: Iterable[Call]) -> int:
    """Store all of the calls or none, and return how many there were."""
    count, refused = 0, []

    def accepted() -> Iterator[Call]:
        nonlocal count
        for call in calls:
            count += 1
            if type(call) is not Call:
                require_call(call, "enqueue_many()")
            if call.refusal and _is_refused(call):
                refused.append(call)
            else:
                yield call

    with write_transaction():
        insert.insert_many(accepted())
        if refused:
            _store_as_failed(refused)
    return count


def for_write(calls: Sequence[Call], db: BaseDatabaseWrapper, then: str = "") -> None:
    """Store the jobs of an ORM write in its `atomic()` block. `then` is SQL that may follow."""
    if len(calls) > _FEW or any(call.refusal for call in calls):
        many(calls)
    else:
        insert.insert_each(calls, db, then)


def chain(links: Sequence[Call]) -> list[Job]:
    with write_transaction():
        return [one(links[0]), *(insert.insert_one(link, current()) for link in links[1:])]


def batch(
    calls: Iterable[Call], name: str, allow_failures: bool, callbacks: Mapping[str, Call]
) -> Batch:
    """One transaction, so that no member can end before the total is known."""

    def members() -> Iterator[Call]:
        for call in calls:
            created.total += call.is_current
            yield replace(call, batch_id=created.pk)

    with write_transaction():
        created = batches.create(name, allow_failures, callbacks)
        insert.insert_many(members())
        insert.insert_many(batches.save(created))
    return created


def _is_refused(call: Call) -> bool:
    return call.refusal is not None and call.chain_id is None and call.batch_id is None


def _store_as_failed(calls: Sequence[Call]) -> list[int]:
    with write_transaction(savepoint=False):
        refusals = {insert.insert_one(c, current()).pk: c.refusal or ("", "") for c in calls}
        work = finalize.Work()
        for row in rows.lock(refusals, wait=True):
            cause, error = refusals[row.id]
            row.last_error = printable(error, 1000)
            work.end([row], Ending("failed", cause))
        work.run()
    return list(refusals)
