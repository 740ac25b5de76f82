"""The thread that polls the queues, promotes the jobs that are due, and claims.

A poll finds the next job of each queue, and claims then continue from there. The claimer polls when
a driver notifies it, when a waiting job falls due, and otherwise as often as its drivers ask.
"""

import time
from collections.abc import Callable, Mapping
from functools import partial

from django_jobs.api import conf
from django_jobs.db import clock
from django_jobs.db.errors import is_lock_error, is_outage
from django_jobs.db.sharing import Role
from django_jobs.drivers.base import COALESCE, Listener
from django_jobs.engine import promote
from django_jobs.engine.liveness import CLAIM_UNTIL
from django_jobs.engine.service import Service
from django_jobs.store import claims
from django_jobs.worker import logs
from django_jobs.worker.handover import can_hand_over
from django_jobs.worker.pool import Pool
from django_jobs.worker.recorder import Recorder
from django_jobs.worker.screening import Screen

# During a backlog, a poll serves for at least the first of these times in seconds, and at most the
# second. A more urgent job may wait for the first, or for the second if no notification comes.
FRESH, STALE = 0.05, 0.25


class Claimer(Service):
    role = Role.CLAIMING

    def __init__(
        self,
        pool: Pool,
        screen: Screen,
        recorder: Recorder,
        listeners: Mapping[str, Listener],
        refill: Callable[[], bool] | None,
    ) -> None:
        """A burst calls `refill` before it ends, which says whether it has enqueued more."""
        super().__init__("claimer")
        self.pool, self.screen, self.recorder = pool, screen, recorder
        self.listeners, self._refill = listeners, refill
        self.cursor = claims.QueueCursor(pool.plan.queues)
        # For a burst: nothing is due or about to be.
        self.is_exhausted = False
        # What promotion and admission have been raising, and since when.
        self.admission_error: tuple[Exception, float] | None = None
        self._polled_at = self._woken_at = self._notified_at = self._poll_by = 0.0
        self._expects_job = False
        # Whether it had room at its last step, and no job to fill it with.
        self._has_room_to_spare = False

    def wake(self) -> None:
        """Something has changed in the job table, so poll."""
        self._woken_at = time.monotonic()
        self.wakeup.set()

    def notify(self) -> None:
        """A driver has sent a notification, and may be holding back the ones that follow."""
        self._notified_at, self._expects_job = time.monotonic(), True
        self.wake()

    def note_room(self) -> None:
        """A thread may be free. Waking for nothing would slow the hand-over of an ordered key."""
        if not self._has_room_to_spare:
            self.wakeup.set()

    def run(self) -> None:
        for listener in self.listeners.values():
            listener.start()
        super().run()
        for listener in self.listeners.values():
            listener.stop()

    def step(self) -> float:
        self._has_room_to_spare = False
        if self.pool.silence > CLAIM_UNTIL:
            return 0.25
        self.screen.release_doubtful()
        if self.recorder.is_failing or logs.is_behind():
            return 0.02
        was_idle = self.pool.plan.burst and self._is_idle()
        count = self.pool.wanted()
        expects_job, self._expects_job = self._expects_job, False
        # After a notification, claim before polling: that saves a round trip on start delay.
        may_guess = expects_job and count and not self.cursor.next_jobs
        if may_guess and self.cursor.guess() and self._claim(count):
            return 0 if self.cursor.next_jobs else COALESCE
        if was_idle or time.monotonic() >= self._next_poll(count):
            is_due = self._poll(is_full=was_idle)
            is_empty = was_idle and not (self.cursor.next_jobs or is_due or self.screen.has_doubts)
            self.is_exhausted = is_empty and not (self._refill and self._refill())
        if count and self.cursor.next_jobs and self._claim(count):
            return 0
        self._has_room_to_spare = count > 0 and not self.cursor.next_jobs
        # With a backlog, come back in time to top up the prefetch.
        pause = self._next_poll(count) - time.monotonic()
        return min(pause, self.pool.ample_for() if self.cursor.next_jobs else 1)

    def _is_idle(self) -> bool:
        """Whether this worker has no job, and none is on its way back or in from a broker."""
        return (
            not self.pool.held
            and self.recorder.is_settled
            and time.monotonic_ns() > self.screen.standing_back_until
            and all(listener.is_drained for listener in self.listeners.values())
        )

    def _next_poll(self, count: int) -> float:
        """When to poll next, by the monotonic clock. `count` is how many jobs the pool wants."""
        soonest = self._poll_by
        if self._polled_at < self._woken_at:
            soonest = 0
        elif self._polled_at < self._notified_at + COALESCE:
            soonest = min(soonest, self._notified_at + COALESCE)
        if self.cursor.next_jobs:
            soonest = min(soonest, self._polled_at + STALE)
        elif count:
            return soonest
        return min(max(soonest, self._polled_at + FRESH), self._poll_by)

    def _poll(self, is_full: bool) -> bool:
        """Poll, and promote whatever is due. Returns whether more is due."""
        self._polled_at, self._poll_by = time.monotonic(), 0
        self.cursor.poll(is_full)
        has_moved = self._promote()
        if has_moved:
            self.cursor.poll(is_full)
        until_due = float("inf") if self.admission_error else self._until_due()
        patience = min(listener.patience for listener in self.listeners.values())
        # If something is due and nothing moved, another worker is promoting it.
        pause = min(patience, until_due) if until_due > 0 or has_moved else 0.01
        self._poll_by = time.monotonic() + pause
        return until_due <= 0

    def _promote(self) -> bool:
        """If admission fails, the jobs that are already queued must still be claimed."""
        try:
            has_moved = self._until_due() <= 0 and promote.promote_due(
                floor=self.cursor.poller.floor
            )
        except Exception as error:
            if is_outage(error):
                raise
            if not is_lock_error(error):
                since = self.admission_error[1] if self.admission_error else time.monotonic()
                self.admission_error = (error, since)
                self.complain(error)
            return False
        self.admission_error = None
        return has_moved

    def _until_due(self) -> float:
        wake_at = self.cursor.wake_at
        return wake_at.timestamp() - clock.timestamp() if wake_at else float("inf")

    def _claim(self, count: int) -> bool:
        take = partial(self.cursor.claim, count, worker_id=self.screen.worker.pk)
        claim, claimed_jobs = self.screen.claim(take)
        is_ample = claim in self.screen.ample_claims
        if claimed_jobs and can_hand_over(claimed_jobs[-1].name) and not is_ample:
            # Its key or place is only handed over if no other job is queued, so find that out.
            self._poll_by = 0
        elif not self.cursor.next_jobs:
            # If the poll found jobs and the claim did not, others have locked or taken them.
            self._poll_by = min(self._poll_by, time.monotonic() + (0 if claimed_jobs else 0.02))
        for queue_name, taken in claims.by_queue(claimed_jobs).items():
            if listener := self.listeners.get(conf.get().driver_of(queue_name)):
                listener.claimed(queue_name, len(taken))
        return bool(claimed_jobs)
