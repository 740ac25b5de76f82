"""Enqueueing one job, many, a chain or a batch, always in the caller's transaction.

Every call passes the middleware here, once. One that carries a refusal is stored as a failed job,
so that its cause is seen and mailed.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from django.db.backends.base.base import BaseDatabaseWrapper

from django_jobs.api.calls import Call, require_call
from django_jobs.db.connection import current, write_transaction
from django_jobs.engine import finalize, on_enqueue
from django_jobs.models import Batch, Job
from django_jobs.store import insert
from django_jobs.store.wakeups import notify
from django_jobs.workflows import batches

# Up to so many jobs, an INSERT for each takes no more round trips than one for all in a savepoint.
_FEW = 4


def unattended(call: Call) -> Call:
    """The same call, to be stored as failed if a middleware raises, as nobody would catch that."""
    return replace(call, is_unattended=True)


def one(call: Call) -> Job:
    if screen := on_enqueue.current_screen():
        call = screen(call)
    if _is_refused(call):
        return Job.objects.get(pk=_store_as_failed([call])[0])
    db = current()
    job = insert.insert_one(call, db)
    notify({call.queue_name: job.state == "queued"}, db)
    return job


def many(calls: Iterable[Call]) -> int:
    """Store all of the calls or none, and return how many there were."""
    count, refused, screen = 0, [], on_enqueue.current_screen()

    def accepted() -> Iterator[Call]:
        nonlocal count
        for call in calls:
            count += 1
            if type(call) is not Call:
                require_call(call, "enqueue_many()")
            if screen:
                call = screen(call)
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
    if len(calls) > _FEW or any(call.refusal or call.is_unattended for call in calls):
        many(calls)
    else:
        insert.insert_each(list(_screened(calls)), db, then)


def chain(links: Sequence[Call]) -> list[Job]:
    with write_transaction():
        first = one(links[0])
        return [first, *(insert.insert_one(link, current()) for link in _screened(links[1:]))]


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
        insert.insert_many(_screened(members()))
        insert.insert_many(_screened(batches.save(created)))
    return created


def _screened(calls: Iterable[Call]) -> Iterable[Call]:
    screen = on_enqueue.current_screen()
    return map(screen, calls) if screen else calls


def _is_refused(call: Call) -> bool:
    return call.refusal is not None and call.chain_id is None and call.batch_id is None


def _store_as_failed(calls: Sequence[Call]) -> list[int]:
    with write_transaction(savepoint=False):
        work, endings = finalize.Work(), on_enqueue.store_refused(calls)
        for row, ending in endings:
            work.end([row], ending)
        work.run()
    return [row.id for row, _ in endings]
