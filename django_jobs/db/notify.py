"""PostgreSQL's NOTIFY and LISTEN."""

import selectors
from typing import Any

from django_jobs.db import sessions
from django_jobs.db.connection import binds_on_client, current, run

_CHANNEL = "django_jobs"
# Unlike select(), poll() takes a descriptor of any number. Unlike epoll, it needs none of its own.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


def is_supported() -> bool:
    return current().vendor == "postgresql"


def send(payload: str) -> None:
    """Call this outside a transaction: one that notifies commits under a server-wide lock."""
    if binds_on_client(current()):
        # The command needs no planning, which shortens the benchmark's start delay.
        run(f"NOTIFY {_CHANNEL}, %s", [payload])
    else:
        run("SELECT pg_notify(%s, %s)", [_CHANNEL, payload])


class Subscription:
    """Listens on the calling thread's connection, which may run other statements in between."""

    def __init__(self) -> None:
        self._raw: Any = None
        self._arrived: list[str] = []

    def receive(self, timeout: float) -> list[str] | None:
        """The payloads that have arrived, waiting for one. None if this connection cannot listen.

        Behind a pooler, LISTEN would stay on a session that other clients get next.
        """
        db: Any = current()
        if not sessions.is_direct(db) or getattr(db, "is_on_loan", False):
            return None
        with db.wrap_database_errors:
            if self._raw is not db.connection:
                self._subscribe(db.connection)
            if not self._collect():
                with _Selector() as selector:
                    selector.register(self._raw.fileno(), selectors.EVENT_READ)
                    selector.select(timeout)
                self._collect()
        arrived, self._arrived = self._arrived, []
        return arrived

    def _subscribe(self, raw: Any) -> None:
        run(f"LISTEN {_CHANNEL}")
        if hasattr(raw, "add_notify_handler"):
            # Psycopg 3 hands over in this way whatever arrives during a statement.
            raw.add_notify_handler(lambda notice: self._arrived.append(notice.payload))
        self._raw = raw

    def _collect(self) -> bool:
        raw = self._raw
        if hasattr(raw, "pgconn"):
            raw.pgconn.consume_input()
            self._arrived += [each.extra.decode() for each in iter(raw.pgconn.notifies, None)]
        else:  # psycopg2
            raw.poll()
            self._arrived += [raw.notifies.pop().payload for _ in range(len(raw.notifies))]
        return bool(self._arrived)
