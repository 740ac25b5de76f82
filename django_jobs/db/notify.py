"""PostgreSQL's NOTIFY and LISTEN."""

from __future__ import annotations

import selectors
from collections.abc import Iterator
from typing import Any

from django_jobs.db.connection import current, run

_CHANNEL = "django_jobs"


def is_supported() -> bool:
    return current().vendor == "postgresql"


def send(note: str) -> None:
    """Call this outside a transaction: one that notifies commits under a server-wide lock."""
    run("SELECT pg_notify(%s, %s)", [_CHANNEL, note])


def listen(timeout: float) -> Iterator[list[str]]:
    """On this thread's connection, yield the notes that were sent, at least every `timeout`."""
    run(f"LISTEN {_CHANNEL}")
    db = current()
    raw: Any = db.connection
    with selectors.DefaultSelector() as selector:
        selector.register(raw.fileno(), selectors.EVENT_READ)
        while True:
            selector.select(timeout)
            with db.wrap_database_errors:
                yield _received(raw)


def _received(raw: Any) -> list[str]:
    if not hasattr(raw, "pgconn"):  # psycopg2
        raw.poll()
        return [raw.notifies.pop().payload for _ in range(len(raw.notifies))]
    raw.pgconn.consume_input()
    return [note.extra.decode() for note in iter(raw.pgconn.notifies, None)]
