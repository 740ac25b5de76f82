"""Promotion's part in workflows: the work that others could not lock, and left to a timer."""

from collections.abc import Collection

from django_jobs.engine import controls
from django_jobs.models.states import UNFINISHED, StopRequest
from django_jobs.store import rows
from django_jobs.workflows import children, signals, waits


def look_at(ids: Collection[int]) -> None:
    """Resume the jobs that can go on, and cancel the children of those that never will."""
    if not ids:
        return
    locked = rows.lock(ids, wait=False)
    missing = set(ids) - {row.id for row in locked}
    held = {job_id for (job_id,) in rows.select("id", missing)}
    deleted = missing - held
    waits.resume(locked)
    signals.forward(locked)
    signals.discard(deleted)

    orphans = children.still_going({row.id for row in locked if row.state == "cancelled"} | deleted)
    going = [row for row in rows.lock_with_batches(orphans, wait=False) if row.state in UNFINISHED]
    controls.stop(going, StopRequest.CANCEL, children.ORPHANED)
    if orphans:
        # There may be more, of any of these jobs.
        held |= deleted | {row.id for row in locked if row.state == "cancelled"}
    waits.look_again(held, 0 if going else rows.LOCKED_FOR)
