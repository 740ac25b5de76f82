"""What follows when jobs end. Every way to end leads here, in the same transaction."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from django_jobs.concurrency import admission
from django_jobs.db import clock
from django_jobs.db.connection import CHUNK_ROWS
from django_jobs.engine import failures
from django_jobs.models import Job, Timer
from django_jobs.models.job import Stage, StopRequest
from django_jobs.store import rows
from django_jobs.store.rows import Row
from django_jobs.utils.text import printable
from django_jobs.workflows import batches, chains

BATCH_FAILED = ("Batch failed", "Cancelled because another member of its batch failed.")
# With a batch's id, the name of a timer that goes on with `stop_batch`.
BATCH = "b"


def close(jobs: Sequence[Row], state: str, cause: str, reason: str | None = None) -> None:
    """End locked jobs without an attempt. With no `reason`, each has its own in `last_error`."""
    if not jobs:
        return
    now = clock.now()
    admission.leave([row for row in jobs if row.stage != Stage.OUTSIDE])
    for row in jobs:
        row.state, row.stage, row.wake_at, row.claim = state, Stage.OUTSIDE, None, None
        row.finished_at, row.cause = now, cause
        row.last_error = printable(row.last_error if reason is None else reason, 1000)
    names = ("claim", "finished_at", "cause", "last_error", "merged_into_id")
    rows.save(jobs, *rows.PLACE, *names)
    finalize(jobs)


def finalize(ended: Sequence[Row]) -> None:
    """Follow up jobs whose ending is saved. They and their batches are locked."""
    failures.report([row for row in ended if row.state == "failed"])
    links = [row for row in ended if row.chain_id]
    members = [(row.batch_id, row.state) for row in ended if row.is_current and not row.chain_id]
    members += chains.follow(links)
    stop_chains(row for row in links if row.state != "done" and row.cause != chains.STOPPED)
    for batch_id in batches.count(members):
        stop_batch(batch_id)
    rows.remove([row.id for row in ended if row.stop_request == StopRequest.DELETE])


def stop_chains(stops: Iterable[Row]) -> None:
    close(chains.stranded_by(stops), "cancelled", chains.STOPPED)


def stop_batch(batch_id: int, from_id: int = 0) -> None:
    """Cancel a chunk of the members that have not started, and leave a timer for the rest.

    All at once, a large batch would keep the worker from its heartbeat.
    """
    members = Job.objects.filter(batch=batch_id, is_current=True, chain_index=0)
    unstarted = members.filter(started_at=None, finished_at=None).values_list("pk", flat=True)
    if (first := unstarted.filter(pk__gte=from_id).order_by("pk").first()) is None:
        return
    # A range of ids is quick under any plan, where a LIMIT may sort the whole batch.
    next_id, delay = first + CHUNK_ROWS, 0.0
    ids = list(unstarted.filter(pk__gte=first, pk__lt=next_id))
    locked = rows.lock_with_batches(ids, wait=False)
    if not batches.stopped([batch_id]):
        return
    waiting = [row for row in locked if not (row.started_at or row.finished_at)]
    close(waiting, "cancelled", *BATCH_FAILED)
    if len(locked) < len(ids):
        next_id, delay = first, admission.LOCKED_FOR
    due = clock.after(delay)
    Timer.objects.create(gate_hash=f"{BATCH}{batch_id}", due_at=due, job_id=next_id)
