"""Telling a queue's driver, after the commit, that there is something new."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from django.db.backends.base.base import BaseDatabaseWrapper

from django_jobs.db.connection import current
from django_jobs.store import floors
from django_jobs.store.rows import Row

# The drivers stand above the store, so the app's `ready()` puts theirs here.
listener: Callable[[str, int], None] = lambda queue_name, count: None  # noqa: E731


def notify(counts: Mapping[str, int], db: BaseDatabaseWrapper | None = None) -> None:
    """`counts` says how many jobs became queued in each queue. With 0, a job only needs waking."""

    def send() -> None:
        for queue_name, count in counts.items():
            listener(queue_name, count)

    db = db or current()
    if db.in_atomic_block:
        db.on_commit(send)
    elif db.autocommit:
        send()


def notify_rows(rows: Iterable[Row]) -> None:
    counts: Counter[str] = Counter()
    rows = list(rows)
    floors.note_queued(row.id for row in rows if row.state == "queued")
    for row in rows:
        counts[row.queue_name] += row.state == "queued"
    if counts:
        notify(counts)
