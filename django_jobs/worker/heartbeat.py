"""The thread that beats the worker's heart.

It touches no job, so no lock on the job table, such as a migration's, can make a worker look dead.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from datetime import datetime

from django_jobs.db import clock
from django_jobs.engine import liveness
from django_jobs.engine.liveness import BEAT_EVERY, DEAD_AFTER
from django_jobs.engine.service import Service
from django_jobs.models import Worker
from django_jobs.worker.pool import Pool

# After an outage, every live worker has found the database again within this time.
RECONNECTED_WITHIN = 3


class Heartbeat(Service):
    def __init__(self, pool: Pool, worker: Worker) -> None:
        super().__init__("heartbeat")
        self.pool, self.worker = pool, worker
        self.on_contact: Callable[[], None] = lambda: None
        self._is_leaving = False
        self._heard_at: float | None = None
        self._trusted_from = float("inf")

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
        began = time.monotonic_ns()
        liveness.beat(self.worker)
        # If we could not reach the database, or slept, then the others' silence proves nothing.
        if not (was_in_touch := self._is_in_touch()):
            wait = DEAD_AFTER if self._heard_at else RECONNECTED_WITHIN
            self._trusted_from = time.monotonic() + wait
        self._heard_at = self.worker.heartbeat_at.timestamp()
        self.pool.note_heartbeat(began)
        if not was_in_touch:
            self.on_contact()
        return BEAT_EVERY - self.pool.silence

    def _is_in_touch(self) -> bool:
        return self._heard_at is not None and clock.timestamp() - self._heard_at < 2 * BEAT_EVERY
