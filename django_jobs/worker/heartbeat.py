"""The thread that writes the worker's heartbeat and state, and between two, awaits notifications.

It touches no job, so no lock on the job table, such as a migration's, can make a worker look dead.
"""

import time
from collections.abc import Callable, Collection
from datetime import datetime

from django_jobs.db import clock
from django_jobs.db.sharing import Role
from django_jobs.drivers.base import Listener
from django_jobs.engine import liveness
from django_jobs.engine.liveness import BEAT_EVERY, DEAD_AFTER
from django_jobs.engine.service import Service
from django_jobs.models import Worker
from django_jobs.worker.pool import Pool
from django_jobs.worker.status import STARTING, Status

# After an outage, every live worker has found the database again within this time.
RECONNECTED_WITHIN = 3
# `wakeup` cannot end a wait for notifications, so that wait is short.
LISTEN_FOR = 0.1


class Heartbeat(Service):
    role = Role.HEARTBEAT

    def __init__(
        self,
        pool: Pool,
        worker: Worker,
        listeners: Collection[Listener],
        on_contact: Callable[[], None],
        loading_since: float | None,
    ) -> None:
        """A restart that was asked for after `loading_since` applies to this worker too."""
        super().__init__("heartbeat")
        self.pool, self.worker = pool, worker
        self._listeners, self._on_contact = listeners, on_contact
        self._status, self._loading_since = STARTING, loading_since
        self._is_leaving = self._is_urgent = False
        self._heard_at: float | None = None
        self._trusted_from = float("inf")

    def publish(self, status: Status) -> None:
        is_news, self._status = status.state != self._status.state, status
        if is_news:
            self.beat_now()

    def beat_now(self) -> None:
        self._is_urgent = True
        self.wakeup.set()

    def leave(self) -> None:
        """Take the worker off the list, and stop. It must hold no job."""
        self._is_leaving = True
        self.wakeup.set()

    def dead_before(self) -> datetime | None:
        """Workers not heard from since this moment are dead. None while we cannot tell."""
        cutoff = clock.after(-DEAD_AFTER)
        return cutoff if self._is_in_touch() and time.monotonic() >= self._trusted_from else None

    def step(self) -> float:
        if self._is_leaving:
            liveness.leave(self.worker)
            self.stop()
            return 0
        if self._is_urgent or self.error or self.pool.silence >= BEAT_EVERY:
            self._is_urgent = False
            self._beat()
        if any(listener.receive(LISTEN_FOR) for listener in self._listeners):
            return 0
        return BEAT_EVERY - self.pool.silence

    def _beat(self) -> None:
        began, status, worker = time.monotonic_ns(), self._status, self.worker
        if worker.state != status.state or not worker.state_since:
            worker.state, worker.state_since = status.state, clock.now()
        # In ASCII, so that no character set can make the database refuse a heartbeat.
        worker.state_reason = status.reason.encode("ascii", "replace").decode()[:500]
        liveness.beat(worker)
        if self._loading_since is not None:
            liveness.note_missed_restart(worker, self._loading_since)
            self._loading_since = None
        # If we could not reach the database, or slept, then the others' silence proves nothing.
        if not (was_in_touch := self._is_in_touch()):
            wait = DEAD_AFTER if self._heard_at else RECONNECTED_WITHIN
            self._trusted_from = time.monotonic() + wait
        self._heard_at = worker.heartbeat_at.timestamp()
        self.pool.note_heartbeat(began)
        if not was_in_touch:
            self._on_contact()

    def _is_in_touch(self) -> bool:
        return self._heard_at is not None and clock.timestamp() - self._heard_at < 2 * BEAT_EVERY
