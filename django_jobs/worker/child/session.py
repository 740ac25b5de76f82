"""One job thread's connection to one database, kept fit for the next job.

Under CONN_MAX_AGE=0, each request gets a new session. A job gets one that is as good as new, but
without the cost of connecting: `Usage` notes what it does with the connection, and we only clean up
after a job that may have left something there. Ordinary use of the ORM leaves nothing.
"""

import select
import threading
from contextlib import suppress
from time import monotonic_ns
from typing import Any

from django.db import Error, connections

from django_jobs.db import sockets
from django_jobs.db.errors import refuses_writes
from django_jobs.db.sharing import MAX_AGE
from django_jobs.internals.connections import discard_session, has_own_close, roll_back_driver
from django_jobs.internals.usage import Usage
from django_jobs.worker.child import pools
from django_jobs.worker.shared_memory import SECOND, SharedMemory

# A hang-up this recent could still be on its way to us, so no check would be sure of it.
IN_FLIGHT = SECOND // 1000
# libpq's transaction statuses.
QUERY_IS_ACTIVE = 1
_IN_TRANSACTION = (2, 3)


class Session:
    def __init__(self, alias: str, shared: SharedMemory) -> None:
        db: Any = connections[alias]
        self.db, self._outage = db, shared.outage
        self._pinged_at = self._checked_at = 0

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
        if is_pooled:
            pools.adapt(db, self.usage, shared)

    def is_in_transaction(self) -> bool:
        db = self.db
        if db.in_atomic_block or db.connection is None:
            return bool(db.in_atomic_block)
        # Under autocommit, only the driver knows of a transaction that raw SQL began.
        status = self.usage.status(db.connection)
        is_begun = status in _IN_TRANSACTION if db.vendor == "postgresql" else bool(status)
        return is_begun or not db.autocommit

    def tidy(self) -> None:
        """Prepare for the next job, after one that used the connection and left no transaction."""
        try:
            if self.db.connection is not None and not self._reset():
                self.db.close()
        except Exception:
            # Not only the database's errors: a reset runs the receivers of `connection_created`.
            self.close()
        self.usage.clear()

    def close_if_stale(self) -> None:
        """While idle. Behind a full connection limit, the supervisor may need the place."""
        if self.db.connection is not None and self._is_stale():
            self.close()

    def cancel_query(self) -> None:
        """From another thread. PostgreSQL would run a query to its end after its client died."""

        def cancel(raw: Any) -> None:
            with suppress(Exception):
                if self.usage.status(raw) == QUERY_IS_ACTIVE:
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
        if usage.status(db.connection):
            return False
        if usage.may_have_state and self._must_be_fresh:
            # A backend with a `close` of its own, such as a tenant's, remembers what it has set.
            if has_own_close(db):
                return False
            discard_session(db)
        return True

    def _is_stale(self) -> bool:
        usage = self.usage
        return monotonic_ns() >= usage.expires_at or usage.connected_at < self._outage[0]

    def _is_usable(self) -> bool:
        """Django asks this at a job's first query. A ping each time would double a quick job."""
        db, usage, now = self.db, self.usage, monotonic_ns()
        # A transaction that an earlier job began behind our back would swallow this one's writes.
        if db.connection is None or usage.status(db.connection):
            return False
        if usage.connected_at < self._outage[0]:
            return False
        if now - self._checked_at < IN_FLIGHT:
            return True
        if db.vendor == "postgresql" and now - self._pinged_at < SECOND:
            self._checked_at = now
            # A server that hangs up makes the socket readable.
            with suppress(Exception):
                if not select.select([db.connection.fileno()], [], [], 0)[0]:
                    return True
        if is_usable := bool(usage.ping()):
            self._pinged_at = self._checked_at = monotonic_ns()
        return is_usable
