"""Creating a batch, counting its members as they end, and enqueueing its callbacks."""

from __future__ import annotations

import copy
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict

from django.db import transaction

from django_jobs import codec
from django_jobs.calls import Call
from django_jobs.models import Batch
from django_jobs.models.fields import to_project
from django_jobs.store import clock, insert
from django_jobs.store.connection import alias


def create(
    calls: Iterable[Call], name: str, allow_failures: bool, callbacks: Mapping[str, Call]
) -> Batch:
    """One transaction, so that no member can end before the total is known."""

    def members() -> Iterator[Call]:
        for call in calls:
            batch.total += call.is_current
            member = copy.copy(call)
            member.batch_id = batch.pk
            yield member

    with transaction.atomic(alias()):
        batch = Batch.objects.create(
            name=name,
            allow_failures=allow_failures,
            callbacks_json=codec.dumps({when: asdict(call) for when, call in callbacks.items()}),
            created_at=to_project(clock.now()),
        )
        insert.insert_many(members())
        _save(batch)
    return batch


def count(endings: Iterable[tuple[int | None, str]], step: int = 1) -> list[int]:
    """Count members of locked batches that have ended, or with a step of -1, have come back.

    Returns the batches that have just met a failure which they do not allow.
    """
    counts: dict[int, Counter[str]] = defaultdict(Counter)
    for (batch_id, state), number in Counter(endings).items():
        if batch_id is not None:
            counts[batch_id][state] += step * number
    stopped = []
    # A locking read sees the latest counts at any isolation level.
    for batch in Batch.objects.filter(pk__in=counts).select_for_update() if counts else ():
        change = counts[batch.pk]
        if change["failed"] > 0 and not batch.failed and not batch.allow_failures:
            stopped.append(batch.pk)
        batch.done += change["done"]
        batch.failed += change["failed"]
        batch.cancelled += change["cancelled"]
        _save(batch)
    return stopped


def _save(batch: Batch) -> None:
    batch.finished_at = None if batch.pending else to_project(clock.now())
    names = ["total", "done", "failed", "cancelled", "finished_at"]
    earned = {
        "catch": batch.failed,
        "then": batch.done == batch.total,
        "finally_": not batch.pending,
    }
    if any(earned.values()):
        waiting = codec.loads(batch.callbacks_json)
        for when in [when for when in earned if earned[when] and when in waiting]:
            insert.insert_one(
                Call(**waiting.pop(when) | {"batch_id": batch.pk, "is_current": False})
            )
            batch.callbacks_json = codec.dumps(waiting)
            names.append("callbacks_json")
    Batch.objects.filter(pk=batch.pk).update(**{name: getattr(batch, name) for name in names})
