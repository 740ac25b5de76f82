"""What `runscheduler` does in the workers' place, so that jobs become queued with none running."""

import time

from django_jobs.db import clock
from django_jobs.engine import liveness, promote
from django_jobs.engine.liveness import BEAT_EVERY, DEAD_AFTER
from django_jobs.engine.service import Service
from django_jobs.store import claims


class Promoter(Service):
    def __init__(self) -> None:
        super().__init__("promoter")
        self._probed_at = self._trusted_from = 0.0

    def step(self) -> float:
        cutoff = clock.after(-DEAD_AFTER)
        silent = liveness.silent(cutoff)
        # Silence proves nothing until we ourselves have long been able to write to the same rows.
        if silent.exists() and silent.update(lost_at=None):
            now = time.time()
            if not 0 <= now - self._probed_at < BEAT_EVERY:
                self._trusted_from = now + DEAD_AFTER
            self._probed_at = now
            if now >= self._trusted_from:
                liveness.rescue(cutoff)
        return 0 if promote_some() else 1


def promote_some() -> bool:
    """Promote some of the jobs that are due, and say whether there were any."""
    cursor = claims.QueueCursor()
    cursor.poll()
    return cursor.is_due and promote.promote_due()
