"""What people do to jobs: retry, cancel, run now and delete. Each chunk is one transaction."""

from __future__ import annotations

from array import array
from bisect import bisect_right
from collections.abc import Callable, Collection, Sequence
from itertools import chain

from django.db import OperationalError
from django.db.models import QuerySet

from django_jobs.db import clock
from django_jobs.db.connection import CHUNK_ROWS, chunks, current, write_transaction
from django_jobs.engine import finalize
from django_jobs.models import Job
from django_jobs.models.job import (
    ENDED,
    RETRIABLE,
    UNFINISHED,
    JobQuerySet,
    Stage,
    State,
    StopRequest,
)
from django_jobs.store import rows
from django_jobs.store.rows import Row
from django_jobs.store.wakeups import notify_rows
from django_jobs.workflows import batches, chains

_CANCELLED = ("Cancelled", "Cancelled before it could finish.")
_BYSTANDERS = (chains.STOPPED, finalize.BATCH_FAILED[0])
_ANY = frozenset(State.values)
_MYSQL_DEADLOCK = 1213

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


def exactly(ids: list[int]) -> JobQuerySet:
    """These jobs as a slice, which gets no filter here that could lead the planner off the ids."""
    return Job.objects.filter(pk__in=ids).order_by("pk")[: len(ids)]


def _each_chunk(jobs: QuerySet[Job], action: Action, states: Collection[str]) -> int:
    if not jobs.query.is_sliced and states != _ANY:
        jobs = jobs.filter(state__in=sorted(states))
    found = chain.from_iterable(rows.ids_of(jobs))
    selection = array("q", sorted(found) if jobs.query.is_sliced else found)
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
            if error.args[:1] != (_MYSQL_DEADLOCK,) or not current().get_autocommit():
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
    now, gates = clock.now(), set()
    for row in revived:
        # A job that only fell with its chain or batch keeps its own delay.
        row.run_after = max(row.run_after, now) if row.cause in _BYSTANDERS else now
        if row.state == "cancelled" and not row.started_at:
            row.last_error = row.cause = ""
        row.attempts = row.snoozes = row.refunds = row.stop_request = 0
        row.started_at = row.finished_at = row.merged_into_id = None
        row.solo = False
        if row.chain_id and not row.is_current:
            row.state = "blocked"
        else:
            row.place(row.run_after, now)
        if row.stage:
            # One job is enough to call the gate, where many would hold up those of other keys.
            if (name := row.key_hash or row.limit_hash) in gates:
                row.wake_at = None
            gates.add(name)
    rows.save(
        revived,
        *rows.PLACE,
        *("attempts", "snoozes", "refunds", "stop_request", "solo", "merged_into_id"),
        *("run_after", "started_at", "finished_at", "last_error", "cause"),
    )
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
        row.place(now, now, holds_key=row.stage == Stage.BETWEEN_ATTEMPTS)
    rows.save(chosen, *rows.PLACE, "run_after")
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
    finalize.stop_chains(running)
    finalize.close([row for row in firsts if not is_left_to_worker(row)], "cancelled", *_CANCELLED)
