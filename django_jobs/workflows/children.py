"""A workflow's children: their answers, and the family that is cancelled or retried with it.

The children of one `call` or `gather` are a batch that allows failures and names its parent. They
are in the order of their ids, and their rows hold their results.
"""

import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from django.db.models import QuerySet

from django_jobs.db import clock
from django_jobs.db.base import commas
from django_jobs.db.connection import CHUNK_ROWS, JOBS, chunks, fetch
from django_jobs.exceptions import Fail
from django_jobs.models import Batch, Job, Step
from django_jobs.models.states import Reason, StopRequest
from django_jobs.store import rows
from django_jobs.store.rows import Row
from django_jobs.store.transitions import Ending
from django_jobs.utils.text import digest

MAX_CHILDREN = 1_000_000
ORPHANED = Ending(
    "cancelled",
    "Parent cancelled",
    "Cancelled with the workflow that called it.",
    Reason.PARENT_CANCELLED,
)

# Takes a chunk of jobs, and returns the id of each of their batches with that of its parent.
type BatchFinder = Callable[[list[int]], Mapping[int, int]]


class Child(NamedTuple):
    id: int
    state: str
    result_json: str | None


class Descendant(NamedTuple):
    root_id: int
    state: str
    finished_at: datetime | None


def read(parent_id: int, batch_id: int, total: int) -> list[Child]:
    query = f"SELECT id, state, result_json FROM {JOBS} WHERE batch_id = %s"
    found = {row[0]: Child(*row) for row in fetch(query, [batch_id])}
    if len(found) < total:
        deleted = Step.objects.filter(job=parent_id, batch_id=batch_id)
        texts = deleted.filter(kind=Step.Kind.DELETED_CHILD).values_list("result_json", flat=True)
        found |= {row[0]: Child(*row) for row in map(json.loads, texts)}
    if len(found) < total:
        raise Fail(f"{total - len(found):,} of the job's children are gone from the job table.")
    return sorted(found.values())


def as_jobs(ids: Sequence[int]) -> dict[int, Job]:
    """The children's rows, with an unsaved one in the place of each that was deleted."""
    found = {job.pk: job for chunk in chunks(ids) for job in Job.objects.filter(pk__in=chunk)}
    return {
        i: found.get(i) or Job(pk=i, name="Child", state="cancelled", last_error="It was deleted.")
        for i in ids
    }


def remember(deleted: Sequence[Row]) -> None:
    """Keep the answers of children that are about to be deleted, if a parent may still ask."""
    going = {row.id for row in deleted}
    for chunk in chunks(row for row in deleted if row.batch_id):
        parent_of = _parents_of(Batch.objects.filter(pk__in={row.batch_id or 0 for row in chunk}))
        parents = rows.select("id, state", set(parent_of.values()) - going)
        asking = {job_id for job_id, state in parents if state != "done"}
        missed = {row.id: row for row in chunk if parent_of.get(row.batch_id or 0) in asking}
        answers = [Child(*row) for row in rows.select("id, state, result_json", missed)]
        for part in chunks(answers, lambda child: len(child.result_json or "")):
            Step.objects.bulk_create(
                Step(
                    job_id=parent_of[missed[child.id].batch_id or 0],
                    batch_id=missed[child.id].batch_id,
                    kind=Step.Kind.DELETED_CHILD,
                    name=missed[child.id].name,
                    name_hash=digest(f"\0deleted\0{child.id}"),
                    result_json=json.dumps(child),
                    finished_at=clock.now(),
                )
                for child in part
            )


def all_batches(ids: list[int]) -> dict[int, int]:
    table = Batch._meta.db_table
    return dict(fetch(f"SELECT id, parent_id FROM {table} WHERE parent_id IN ({commas(ids)})"))


def unanswered_batches(ids: list[int]) -> dict[int, int]:
    """The batches of children that a retry of these parents goes back to.

    A batch whose failure the parent has caught is left out, since that answer stands.
    """
    states = (Step.State.WAITING, Step.State.OPEN, Step.State.UNCAUGHT)
    found = Step.objects.filter(job__in=ids, state__in=states).order_by()
    return {batch: job for batch, job in found.values_list("batch_id", "job") if batch}


def descendants(ids: Iterable[int], batches_of: BatchFinder = all_batches) -> dict[int, Descendant]:
    """The children of these jobs, their children and so on, read without a lock."""
    found: dict[int, Descendant] = {}
    roots = {job_id: job_id for job_id in ids}
    while roots:
        parent_of: dict[int, int] = {}
        for chunk in chunks(roots):
            parent_of |= batches_of(chunk)
        generation = {
            job_id: Descendant(roots[parent_of[batch_id]], state, finished_at)
            for chunk in chunks(parent_of)
            for job_id, batch_id, state, finished_at in Job.objects.filter(
                batch__in=chunk
            ).values_list("id", "batch", "state", "finished_at")
        }
        found |= generation
        roots = {job_id: child.root_id for job_id, child in generation.items()}
    return found


def keys_above(parent_id: int) -> set[str]:
    """The keys that this job and its unfinished ancestors hold while they wait for its children."""
    keys, ids = set(), [parent_id]
    while found := rows.select("key_hash, batch_id", ids, "AND finished_at IS NULL"):
        [(key, batch_id)] = found
        keys.add(key)
        ids = list(_parents_of(Batch.objects.filter(pk=batch_id)).values()) if batch_id else []
    return keys - {None}


def still_going(parent_ids: Collection[int]) -> dict[int, int]:
    """Some children of these jobs that nobody has stopped yet, each with its parent."""
    for chunk in chunks(parent_ids):
        open_batches = Batch.objects.filter(parent_id__in=chunk, finished_at=None)
        if parent_of := _parents_of(open_batches):
            going = Job.objects.filter(batch__in=parent_of, finished_at=None)
            found = going.filter(stop_request=StopRequest.NONE).values_list("id", "batch")
            if some := {job_id: parent_of[batch] for job_id, batch in found[:CHUNK_ROWS]}:
                return some
    return {}


def reopen(revived: Sequence[Row]) -> None:
    """Have retried jobs wait again where a timeout or a child made them fail."""
    for chunk in chunks(row.id for row in revived if row.was_started):
        found = Step.objects.filter(job__in=chunk, state=Step.State.UNCAUGHT)
        if ids := list(found.values_list("id", flat=True)):
            uncaught = Step.objects.filter(pk__in=ids)
            uncaught.filter(kind=Step.Kind.SIGNAL).delete()
            uncaught.update(state=Step.State.WAITING, finished_at=None)


def _parents_of(found: QuerySet[Batch]) -> dict[int, int]:
    return {batch: parent for batch, parent in found.values_list("id", "parent_id") if parent}
