"""What people do to jobs: retry, cancel, run now and delete. Each chunk is one transaction."""

from __future__ import annotations

from collections.abc import Callable

from django.db.models import QuerySet

from django_jobs.models import Job
from django_jobs.models.job import ENDED, RETRIABLE, Stage, StopRequest
from django_jobs.store import batches, chains, clock, rows, settle
from django_jobs.store.announce import announce_rows
from django_jobs.store.connection import write_transaction
from django_jobs.store.rows import Row

_CANCELLED = ("Cancelled", "Cancelled before it could finish.")


def retry(jobs: QuerySet[Job]) -> int:
    return _each_chunk(jobs, _retry, state__in=RETRIABLE)


def cancel(jobs: QuerySet[Job]) -> int:
    return _each_chunk(jobs, _cancel, finished_at=None)


def run_now(jobs: QuerySet[Job]) -> int:
    return _each_chunk(jobs, _run_now, state="scheduled")


def delete(jobs: QuerySet[Job]) -> int:
    return _each_chunk(jobs, _delete)


def _each_chunk(jobs: QuerySet[Job], action: Callable[[list[Row]], int], **likely: object) -> int:
    count = 0
    for ids in rows.ids_of(jobs if jobs.query.is_sliced else jobs.filter(**likely)):
        with write_transaction():
            count += action(rows.lock_with_batches(ids, wait=True))
    return count


def _retry(locked: list[Row]) -> int:
    chosen = [row for row in locked if row.state in RETRIABLE]
    revived = [row for row in chosen if not row.chain_id]
    revived += chains.revivable([row for row in chosen if row.chain_id])
    batches.count([(row.batch_id, row.state) for row in revived if row.is_current], step=-1)
    now = clock.now()
    for row in revived:
        row.attempts = row.snoozes = row.refunds = row.stop_request = 0
        row.started_at = row.finished_at = row.merged_into_id = None
        row.run_after, row.solo = now, False
        if row.state == "cancelled":
            row.last_error = row.cause = ""
        if row.chain_id and not row.is_current:
            row.state = "blocked"
        else:
            row.place(now, now)
    rows.save(
        revived,
        *rows.PLACE,
        *("attempts", "snoozes", "refunds", "stop_request", "solo", "merged_into_id"),
        *("run_after", "started_at", "finished_at", "last_error", "cause"),
    )
    announce_rows(revived)
    return len(revived)


def _cancel(locked: list[Row]) -> int:
    # A running job keeps its key and its place until its worker has really stopped it.
    running = [row for row in locked if row.state == "running"]
    waiting = [row for row in locked if row.state != "running" and row.state not in ENDED]
    _request_stop(running, StopRequest.CANCEL)
    settle.close(waiting, "cancelled", *_CANCELLED)
    return len(running) + len(waiting)


def _run_now(locked: list[Row]) -> int:
    now, scheduled = clock.now(), [row for row in locked if row.state == "scheduled"]
    for row in scheduled:
        row.run_after = now
        row.place(now, now, holds_key=row.stage == Stage.BETWEEN_ATTEMPTS)
    rows.save(scheduled, *rows.PLACE, "run_after")
    announce_rows(scheduled)
    return len(scheduled)


def _delete(locked: list[Row]) -> int:
    # The row of a running job is what holds its key or limit, so it goes once the job has stopped.
    holding = {row.id: row for row in locked if row.state == "running" and row.stage}
    others = [row for row in locked if row.id not in holding]
    _request_stop(list(holding.values()), StopRequest.DELETE)
    settle.close([row for row in others if row.state not in ENDED], "cancelled", *_CANCELLED)
    rows.remove([row.id for row in others])
    return len(locked)


def _request_stop(running: list[Row], request: int) -> None:
    for row in running:
        row.stop_request = max(row.stop_request, request)
    rows.save(running, "stop_request")
