"""Telling a queue's driver, after the commit, that there is something new.

The drivers stand above the store, so the app's `ready()` registers them here. A notification only
saves time: a job that is stored without one is found at a worker's next poll.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from django.db.backends.base.base import BaseDatabaseWrapper

from django_jobs.db.connection import current
from django_jobs.store import floors
from django_jobs.store.rows import Row

type Listener = Callable[[str, int], None]

_listeners: list[Listener] = []


def register(listener: Listener) -> None:
    """Have it called with a queue's name and a count, after each commit that `notify` was in."""
    if listener not in _listeners:
        _listeners.append(listener)


def notify(counts: Mapping[str, int], db: BaseDatabaseWrapper | None = None) -> None:
    """`counts` says how many jobs became queued in each queue. With 0, a job only needs waking."""

    def send() -> None:
        for listener in _listeners:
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
