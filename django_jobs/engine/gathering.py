"""Enqueueing the children of a workflow's `call` or `gather`, as one batch."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import chain, islice

from django_jobs.api.calls import Call
from django_jobs.api.definitions import enqueue_many
from django_jobs.db.connection import CHUNK_ROWS
from django_jobs.exceptions import Fail
from django_jobs.models import Batch
from django_jobs.store.claims import ClaimedJob
from django_jobs.utils.text import one_line
from django_jobs.workflows import batches, children


def enqueue_children(parent: ClaimedJob, step_name: str, calls: Iterable[Call]) -> Batch:
    """In the caller's transaction."""
    title = one_line(f"{parent.name} #{parent.id}: {step_name}", 255)
    rest = _checked(parent.id, calls)
    # The first few tell most batches their total, which saves writing it afterwards.
    first = list(islice(rest, CHUNK_ROWS // 10))
    batch = batches.create(title, True, {}, parent_id=parent.id, total=len(first))
    total = enqueue_many(replace(call, batch_id=batch.pk) for call in chain(first, rest))
    if not 0 < total == batch.total:
        batch.total = total
        batches.save(batch)
    return batch


def _checked(parent_id: int, calls: Iterable[Call]) -> Iterator[Call]:
    held = cache(partial(children.keys_above, parent_id))
    for count, call in enumerate(calls, 1):
        if count > children.MAX_CHILDREN:
            raise Fail(
                f"gather() takes at most {children.MAX_CHILDREN:,} calls. "
                "Give each child a share of the work."
            )
        if call.key_hash and call.key_hash in held():
            raise Fail(
                f"This call of {call.name} could never start: its parent has its key, or a "
                "workflow that waits for its parent does."
            )
        yield call
