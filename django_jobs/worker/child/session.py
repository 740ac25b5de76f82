"""One job thread's connection to one database, kept fit for the next job.

Under CONN_MAX_AGE=0, each request gets a new session. A job gets one that is as good as new, but
without the cost of connecting: `Usage` notes what it does with the connection, and we only clean up
after a job that may have left something there. Ordinary use of the ORM leaves nothing.
"""

from __future__ import annotations

import select
import threading
from contextlib import suppress
from operator import attrgetter
from time import monotonic
from typing import Any

from django.db import Error, connections

from django_jobs.db import sockets
from django_jobs.db.errors import refuses_writes
from django_jobs.db.sharing import MAX_AGE
from django_jobs.internals.connections import (
    discard_session,
    expiry,
    has_own_close,
    query_log,
    roll_back_driver,
    was_checked,
)
from django_jobs.internals.usage import Usage
from django_jobs.worker.shared_memory import SharedMemory

# Seconds. A hang-up this recent could still be on its way to us, so no check would be sure of it.
IN_FLIGHT = 0.001
# libpq's transaction statuses.
QUERY_IS_ACTIVE = 1
_IN_TRANSACTION = (2, 3)


class Session:
    def __init__(self, alias: str, shared: SharedMemory) -> None:
        db: Any = connections[alias]
        self.db, self._shared = db, shared
        self._pinged_at = self._checked_at = 0.0
        # libpq's transaction status, which is 0 for a connection that is idle and sound.
        is_psycopg2 = db.Database.__name__ == "psycopg2"
        self._status = attrgetter(f"{'info' if is_psycopg2 else 'pgconn'}.transaction_status")

        is_pooled, max_age = (
            db.settings_dict["OPTIONS"].get("pool"),
            db.settings_dict["CONN_MAX_AGE"],
        )
        self._must_be_fresh = max_age == 0 and not is_pooled
        ours = {
            "CONN_HEALTH_CHECKS": True,
            "CONN_MAX_AGE": MAX_AGE if self._must_be_fresh else max_age,
        }
        db.settings_dict = db.settings_dict | ours
        # Loading the project may have connected under the old settings.
        db.close()
        self.usage = Usage(db, self._is_usable, on_connect=sockets.keep_alive)

    def is_in_transaction(self) -> bool:
        db = self.db
        if db.in_atomic_block or db.connection is None:
            return bool(db.in_atomic_block)
        # Under autocommit, only the driver knows of a transaction that raw SQL began.
        if db.vendor == "postgresql":
            is_begun = self._status(db.connection) in _IN_TRANSACTION
        else:
            is_begun = getattr(db.connection, "in_transaction", False)
        return is_begun or not db.autocommit

    def tidy(self) -> None:
        """Prepare for the next job, after one that used the connection and left no transaction."""
        db, usage = self.db, self.usage
        query_log(db).clear()
        try:
            if db.connection is not None and not self._reset():
                db.close()
        except Error:
            self.close()
        usage.errors.clear()
        usage.clear_flags()
        usage.was_refused = usage.may_have_state = usage.was_set_aside = False

    def close_if_stale(self) -> None:
        """While idle. Behind a full connection limit, the supervisor may need the place."""
        if self.db.connection is not None and self._is_stale():
            self.close()

    def cancel_query(self) -> None:
        """From another thread. PostgreSQL would run a query to its end after its client died."""

        def cancel(raw: Any) -> None:
            with suppress(Exception):
                if self._status(raw) == QUERY_IS_ACTIVE:
                    raw.cancel()

        if self.db.vendor == "postgresql" and self.db.connection:
            # The server may be away, and then the request would block.
            thread = threading.Thread(target=cancel, args=[self.db.connection], daemon=True)
            thread.start()
            thread.join(0.5)

    def close(self) -> None:
        with suppress(Error):
            self.db.close()

    def _reset(self) -> bool:
        """Make the connection fit for another job, or return False if it must be closed."""
        db, usage = self.db, self.usage
        if self._is_stale() or (usage.errors and any(map(refuses_writes, usage.errors))):
            return False
        if db.vendor != "postgresql":
            if usage.may_have_state or usage.errors:
                roll_back_driver(db)
            return not (usage.may_have_state and self._must_be_fresh)
        if self._status(db.connection):
            return False
        if usage.may_have_state and self._must_be_fresh:
            # A backend with a `close` of its own, such as a tenant's, remembers what it has set.
            if has_own_close(db):
                return False
            discard_session(db)
        return True

    def _is_stale(self) -> bool:
        is_old = (expires_at := expiry(self.db)) is not None and monotonic() >= expires_at
        return is_old or self.usage.connected_at < self._shared.outage[0]

    def _is_usable(self) -> bool:
        """Django asks this at a job's first query. A ping each time would double a quick job."""
        db, now = self.db, monotonic()
        if was_checked(db):
            return bool(self.usage.ping())
        # A transaction that an earlier job began behind our back would swallow this one's writes.
        if self.usage.connected_at < self._shared.outage[0] or self.is_in_transaction():
            return False
        if now - self._checked_at < IN_FLIGHT and now - self._pinged_at < 1:
            return True
        if db.vendor == "postgresql" and now - self._pinged_at < 1:
            self._checked_at = now
            # A server that hangs up makes the socket readable.
            with suppress(Exception):
                if not select.select([db.connection.fileno()], [], [], 0)[0]:
                    return True
        if is_usable := bool(self.usage.ping()):
            self._pinged_at = self._checked_at = monotonic()
        return is_usable
