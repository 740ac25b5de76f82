"""What people do to jobs: retry, cancel, run now and delete. Each chunk is one transaction."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Sequence

from django.db import OperationalError
from django.db.models import QuerySet

from django_jobs.db import clock
from django_jobs.db.connection import CHUNK_ROWS, chunks, current, write_transaction
from django_jobs.db.dialects import dialect
from django_jobs.db.errors import is_deadlock
from django_jobs.engine import finalize
from django_jobs.models import Batch, Job
from django_jobs.models.job import (
    ENDED,
    RETRIABLE,
    UNFINISHED,
    JobQuerySet,
    Reason,
    Stage,
    State,
    StopRequest,
)
from django_jobs.store import rows, steps, transitions
from django_jobs.store.rows import Row
from django_jobs.store.transitions import Ending
from django_jobs.store.wakeups import notify_rows
from django_jobs.workflows import batches, callbacks, chains

_CANCELLED = Ending(
    "cancelled", "Cancelled", "Cancelled before it could finish.", Reason.ON_REQUEST
)
_ANY = frozenset(State.values)

# Takes the chosen jobs, and the links of their chains that are not done. All are locked.
Action = Callable[[list[Row], list[Row]], int]


def retry(jobs: QuerySet[Job]) -> int:
    return _each_chunk(jobs, _retry, RETRIABLE)


def cancel(jobs: QuerySet[Job]) -> int:
    return _each_chunk(jobs, _cancel, UNFINISHED)


def run_now(jobs: QuerySet[Job]) -> int:
    return _each_chunk(jobs, _run_now, {"scheduled"})


def delete(jobs: QuerySet[Job]) -> int:
    return _each_chunk(jobs, _delete, _ANY)


def flush(jobs: QuerySet[Job]) -> int:
    """Delete those of the jobs that have ended, also if someone is retrying them."""
    return _each_chunk(jobs, _delete, ENDED)


def delete_batches(found: QuerySet[Batch]) -> dict[str, int]:
    """Delete batches with their jobs and none of their callbacks. Returns counts by model."""
    counts: Counter[str] = Counter()
    for ids in chunks(rows.ids_of(found)):
        Batch.objects.filter(pk__in=ids).update(callbacks_json=callbacks.dumps({}))
        counts[Job._meta.label] += delete(Job.objects.filter(batch__in=ids))
        counts[Batch._meta.label] += dialect().delete(Batch._meta.db_table, ids)
    return dict(+counts)


def exactly(ids: list[int]) -> JobQuerySet:
    """These jobs as a slice, which gets no filter here that could lead the planner off the ids."""
    return Job.objects.filter(pk__in=ids).order_by("pk")[: len(ids)]


def _each_chunk(jobs: QuerySet[Job], action: Action, states: Collection[str]) -> int:
    query = jobs.query
    # In these querysets a row's place depends on the others, so a filter would change the choice.
    is_relative = query.is_sliced or query.combinator or query.distinct_fields or query.annotations
    if not is_relative:
        jobs = (jobs if states == _ANY else jobs.filter(state__in=sorted(states))).order_by()
    selection = rows.ids_of(jobs)
    if len(selection) > CHUNK_ROWS and not current().get_autocommit():
        _lock_batches(selection)
    return sum(_act(ids, selection, action, states) for ids in chunks(selection))


def _act(ids: list[int], selection: Sequence[int], action: Action, states: Collection[str]) -> int:
    while True:
        try:
            with write_transaction():
                locked = _lock_with_chains(ids, states)
                # A chain's links go together, also those that belong to a later chunk.
                chosen = [r for r in locked if r.state in states and _is_among(r.id, selection)]
                return action(chosen, [r for r in locked if r.chain_id and r.state != "done"])
        except OperationalError as error:
            # MariaDB can take a worker's SKIP LOCKED for a wait, and report a deadlock.
            if not (is_deadlock(error) and current().get_autocommit()):
                raise


def _lock_batches(selection: Sequence[int]) -> None:
    """The caller's transaction keeps each chunk's locks, so all batches go before any job."""
    members = {
        batch_id: job_id
        for ids in chunks(selection)
        for batch_id, job_id in rows.select("batch_id, id", ids)
        if batch_id
    }
    rows.lock_with_batches(members.values(), wait=True)


def _lock_with_chains(ids: list[int], states: Collection[str]) -> list[Row]:
    found = rows.select("id, chain_id, state", ids)
    wanted = {job_id: chain_id for job_id, chain_id, state in found if state in states}
    links = chains.open_ids(set(wanted.values()) - {None})
    return rows.lock_with_batches({*wanted, *links}, wait=True)


def _is_among(job_id: int, selection: Sequence[int]) -> bool:
    return selection[bisect_right(selection, job_id) - 1] == job_id


def _retry(chosen: list[Row], links: list[Row]) -> int:
    revived = [row for row in chosen if not row.chain_id]
    revived += chains.revivable(links, {row.id for row in chosen})
    batches.count([(row.batch_id, row.state) for row in revived if row.is_current], step=-1)
    now, subjects = clock.now(), set()
    for row in revived:
        transitions.revive(row, now)
        if row.stage:
            # One job's `wake_at` brings admission to the rest. Many would hold up other keys.
            if (subject := row.key_hash or row.limit_hash) in subjects:
                transitions.wake_at(row, None)
            subjects.add(subject)
    rows.save(revived, *transitions.REVIVAL)
    steps.clear_progress([row.id for row in revived])
    notify_rows(revived)
    return len(revived)


def _cancel(chosen: list[Row], links: list[Row]) -> int:
    # A running job keeps its key and its place until its worker has really stopped it.
    _stop(chosen, StopRequest.CANCEL, lambda row: row.state == "running")
    return len(chosen)


def _run_now(chosen: list[Row], links: list[Row]) -> int:
    now = clock.now()
    for row in chosen:
        row.run_after = now
        transitions.make_due(row, now)
    rows.save(chosen, *transitions.POSITION, "run_after")
    notify_rows(chosen)
    return len(chosen)


def _delete(chosen: list[Row], links: list[Row]) -> int:
    # The row of a running job is what holds its key or limit, so it goes once the job has stopped.
    def stays(row: Row) -> bool:
        return row.state == "running" and row.stage != Stage.OUTSIDE

    _stop([row for row in chosen if row.state not in ENDED], StopRequest.DELETE, stays)
    rows.remove([row.id for row in chosen if not stays(row)])
    return len(chosen)


def _stop(jobs: list[Row], request: int, is_left_to_worker: Callable[[Row], bool]) -> None:
    """Of several links of one chain, the later ones fall with the first and come back with it."""
    firsts = chains.earliest(jobs)
    running = list(filter(is_left_to_worker, firsts))
    for row in running:
        row.stop_request = max(row.stop_request, request)
    rows.save(running, "stop_request")
    # A link may finish before its worker hears of this, and must not start the next one then.
    finalize.end(chains.stranded_by(running), chains.STOPPED)
    finalize.end([row for row in firsts if not is_left_to_worker(row)], _CANCELLED)
