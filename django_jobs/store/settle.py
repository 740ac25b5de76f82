"""What follows when jobs end. Every way to end leads here, in the same transaction."""

from __future__ import annotations

from collections.abc import Sequence

from django_jobs.models import Job
from django_jobs.models.job import Stage, StopRequest
from django_jobs.store import batches, chains, clock, failures, gate, rows
from django_jobs.store.rows import Row
from django_jobs.text import printable

BATCH_FAILED = ("Batch failed", "Cancelled because another member of its batch failed.")


def close(jobs: Sequence[Row], state: str, cause: str, reason: str | None = None) -> None:
    """End locked jobs without an attempt. With no `reason`, each has its own in `last_error`."""
    if not jobs:
        return
    now = clock.now()
    gate.leave([row for row in jobs if row.stage != Stage.OUTSIDE])
    for row in jobs:
        row.state, row.stage, row.wake_at, row.claim = state, Stage.OUTSIDE, None, None
        row.finished_at, row.cause = now, cause
        row.last_error = printable(row.last_error if reason is None else reason, 1000)
    names = ("claim", "finished_at", "cause", "last_error", "merged_into_id")
    rows.save(jobs, *rows.PLACE, *names)
    settle(jobs)


def settle(ended: Sequence[Row]) -> None:
    """Follow up jobs whose ending is saved. They and their batches are locked."""
    failures.report([row for row in ended if row.state == "failed"])
    members, stranded = chains.follow([row for row in ended if row.chain_id])
    members += [(row.batch_id, row.state) for row in ended if row.is_current and not row.chain_id]
    close(stranded, "cancelled", chains.STOPPED)
    for batch_id in batches.count(members):
        _cancel_unstarted(batch_id)
    rows.remove([row.id for row in ended if row.stop_request == StopRequest.DELETE])


def _cancel_unstarted(batch_id: int) -> None:
    first = Job.objects.filter(batch=batch_id, is_current=True, chain_index=0)
    for ids in rows.ids_of(first.filter(started_at=None, finished_at=None)):
        # Who holds one of these rows is claiming it or cancelling it.
        locked = rows.lock(ids, wait=False)
        waiting = [row for row in locked if not (row.started_at or row.finished_at)]
        close(waiting, "cancelled", *BATCH_FAILED)
