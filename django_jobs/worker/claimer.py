"""The thread that decides when to look for jobs, and claims them."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Sequence
from operator import attrgetter

from django_jobs import drivers
from django_jobs.api import conf, registry
from django_jobs.concurrency import starts
from django_jobs.concurrency.admission import START_WITHIN
from django_jobs.db import clock
from django_jobs.drivers.base import COALESCE
from django_jobs.engine import execute, promote
from django_jobs.engine.liveness import CLAIM_UNTIL
from django_jobs.engine.service import Service
from django_jobs.store import claims
from django_jobs.store.claims import ClaimedJob
from django_jobs.store.outcomes import NO_ROOM, UNSTARTED, Report
from django_jobs.worker.pool import Pool
from django_jobs.worker.recorder import Recorder
from django_jobs.workflows import batches

# While jobs keep coming, one look serves for this long. A more urgent job may wait as much.
FRESH = 0.05
# Once the database answers again, a statement that was under way ends within this time.
DOUBT_FOR = 5


class Claimer(Service):
    def __init__(
        self,
        pool: Pool,
        recorder: Recorder,
        queues: Sequence[str],
        burst: bool,
        max_jobs: int | None,
    ) -> None:
        super().__init__("claimer")
        self.pool, self.recorder = pool, recorder
        self.burst, self.max_jobs = burst, max_jobs
        self.is_exhausted = False
        # A burst asks this before it ends. It says whether it has enqueued more.
        self.refill: Callable[[], bool] = lambda: False
        self.cursor = claims.QueueCursor(queues)
        self.listeners = drivers.listeners(queues, self._hear)
        self._polled_at = self._woken_at = self._heard_at = self._poll_by = 0.0
        self._expects_job = False
        # Claims whose statement failed, and may yet have been committed, with when to give up.
        self._doubtful: dict[int, float] = {}

    @property
    def has_doubts(self) -> bool:
        return bool(self._doubtful)

    def wake(self) -> None:
        """Something has changed, so look."""
        self._woken_at = time.monotonic()
        self.wakeup.set()

    def _hear(self) -> None:
        """A driver has rung, and may be holding back the rings that follow."""
        self._heard_at, self._expects_job = time.monotonic(), True
        self.wake()

    def run(self) -> None:
        for listener in self.listeners.values():
            listener.start()
        super().run()
        for listener in self.listeners.values():
            listener.stop()

    def step(self) -> float:
        if self.pool.silence > CLAIM_UNTIL:
            return 0.25
        self._release_doubtful()
        was_idle = not self.pool.held and self.recorder.is_settled
        count = self.pool.wanted(self.max_jobs)
        expects_job, self._expects_job = self._expects_job, False
        # A job starts sooner if the look comes after the claim.
        may_guess = expects_job and count and not self.cursor.next_jobs
        if may_guess and self.cursor.guess() and self._claim(count):
            return 0 if self.cursor.next_jobs else COALESCE
        if time.monotonic() >= self._next_poll(count) or (self.burst and was_idle):
            was_idle = was_idle and all(each.is_drained for each in self.listeners.values())
            is_due = self._poll()
            is_empty = was_idle and not (self.cursor.next_jobs or is_due or self._doubtful)
            self.is_exhausted = self.burst and is_empty and not self.refill()
        if count and self.cursor.next_jobs and self._claim(count):
            return 0
        # With a backlog, come back in time to top up the reserve.
        pause = self._next_poll(count) - time.monotonic()
        return min(pause, max(self.pool.ample_for(), 0.01) if self.cursor.next_jobs else 1)

    def _next_poll(self, count: int) -> float:
        soonest = self._poll_by
        if self._polled_at < self._woken_at:
            soonest = 0
        elif self._polled_at < self._heard_at + COALESCE:
            soonest = min(soonest, self._heard_at + COALESCE)
        if count and self.cursor.next_jobs:
            return min(self._polled_at + FRESH, self._poll_by)
        return soonest if count else min(max(soonest, self._polled_at + FRESH), self._poll_by)

    def _poll(self) -> bool:
        """Look, after waking whatever is due. Returns whether more is due."""
        self._polled_at, self._poll_by = time.monotonic(), 0
        self.cursor.poll()
        has_moved = self._until_wake() <= 0 and promote.promote_due()
        if has_moved:
            self.cursor.poll()
        until_wake = self._until_wake()
        patience = min(listener.patience for listener in self.listeners.values())
        # If something is due and nothing moved, another worker is at it.
        pause = min(patience, until_wake) if until_wake > 0 or has_moved else 0.01
        self._poll_by = time.monotonic() + pause
        return until_wake <= 0

    def _until_wake(self) -> float:
        wake_at = self.cursor.wake_at
        return wake_at.timestamp() - clock.timestamp() if wake_at else float("inf")

    def _claim(self, count: int) -> bool:
        claim = claims.new_claim()
        self._doubtful[claim] = float("inf")
        # If we are frozen from here until others have taken these jobs, they must not start.
        good_until = self.pool.in_touch_until
        claimed_jobs = self.cursor.claim(count, claim, self.recorder.worker.pk)
        if not self.cursor.next_jobs:
            # Finding nothing at a head means that others have locked or taken what was there.
            self._poll_by = min(self._poll_by, time.monotonic() + (0 if claimed_jobs else 0.02))
        if any(claimed.limit_hash for claimed in claimed_jobs):
            within = int(START_WITHIN.total_seconds() * 1e9)
            good_until = min(good_until, time.monotonic_ns() + within)
            if refused := starts.without_room(claimed_jobs):
                self.pool.report([Report(job_id, claim, 0, 0, NO_ROOM) for job_id in refused])
                claimed_jobs = [claimed for claimed in claimed_jobs if claimed.id not in refused]
        if claimed_jobs:
            self.pool.assign(
                claim, self._known(claim, self._unhalted(claim, claimed_jobs)), good_until
            )
        del self._doubtful[claim]
        for queue_name, taken in Counter(map(attrgetter("queue_name"), claimed_jobs)).items():
            if listener := self.listeners.get(conf.get().driver_of(queue_name)):
                listener.claimed(queue_name, taken)
        return bool(claimed_jobs)

    def _unhalted(self, claim: int, claimed_jobs: list[ClaimedJob]) -> list[ClaimedJob]:
        """Put back the members of failed batches, which cancels them."""
        if halted := batches.must_not_start(claimed_jobs):
            now = time.monotonic_ns()
            self.pool.report([Report(job_id, claim, 0, now, UNSTARTED) for job_id in halted])
            return [claimed for claimed in claimed_jobs if claimed.id not in halted]
        return claimed_jobs

    def _known(self, claim: int, claimed_jobs: list[ClaimedJob]) -> list[ClaimedJob]:
        """Put back the jobs whose options we lack, even if a newer child could run them."""
        if unknown := {name for name in {t.name for t in claimed_jobs} if not registry.find(name)}:
            now, strangers = time.monotonic_ns(), [t for t in claimed_jobs if t.name in unknown]
            self.pool.report(
                [Report(t.id, claim, 0, now, execute.unknown(t.name)) for t in strangers]
            )
            return [claimed for claimed in claimed_jobs if claimed.name not in unknown]
        return claimed_jobs

    def _release_doubtful(self) -> None:
        if not self._doubtful:
            return
        found, now = claims.held_under(self._doubtful), time.monotonic()
        if found:
            self.pool.report([Report(job_id, claim, 0, 0, UNSTARTED) for job_id, claim in found])
        settled = {claim for _, claim in found}
        self._doubtful = {
            claim: min(until, now + DOUBT_FOR)
            for claim, until in self._doubtful.items()
            if until > now and claim not in settled
        }
