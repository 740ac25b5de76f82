"""Giving a finished job's key or place to the next job, in the statement that records its end.

The usual way is to record the outcome, run admission, poll and claim, which takes about as long as
a job of 5 ms. Without this shortcut, the benchmark's "two places" and "one ordered key" run at half
their rate. It is taken only where admission would plainly choose the same job.
"""

from collections.abc import Callable
from datetime import UTC, datetime

from django_jobs.api import registry
from django_jobs.db import clock, handover
from django_jobs.db.base import Marks
from django_jobs.db.dialects import dialect
from django_jobs.store.claims import ClaimedJob, in_order
from django_jobs.store.outcomes import Kind, Report
from django_jobs.worker import logs
from django_jobs.worker.screening import Screen

# With more outcomes than this at once, recording them as a set is quicker.
FEW = 4
# Where other queues wait for a limit too, each place goes through admission once in a round of so
# many seconds.
ROUND = 0.25


def can_hand_over(name: str) -> bool:
    """Whether all that such a job holds is an ordered key, or else a place."""
    options = registry.options_of(name)
    if not (limit := options.limit):
        return options.ordered
    return bool(limit.concurrency) and not (limit.rate or limit.breaker or options.keyed)


class Handover:
    def __init__(self, screen: Screen, has_backlog: Callable[[], bool]) -> None:
        self.screen, self._has_backlog = screen, has_backlog

    def record(self, report: Report) -> bool:
        """Record the outcome and start the next job, or return False having done neither."""
        if not (self._frees_a_turn(report) and self._may_take_a_job()):
            return False
        offset = clock.monotonic_offset()
        started_at, finished_at = (
            datetime.fromtimestamp((moment + offset) / 1e9, UTC)
            for moment in (report.started, report.ended)
        )
        result = report.outcome.result_json
        done = handover.Done(report.id, report.claim, started_at, finished_at, result)

        limit = registry.options_of(report.name).limit
        places = (limit and limit.concurrency) or 0

        def claim_next(claim: int) -> list[ClaimedJob]:
            now = clock.now()
            marks = Marks(claim, self.screen.worker.pk, now)
            round_began = datetime.fromtimestamp(now.timestamp() // ROUND * ROUND, UTC)
            return in_order(handover.hand_over(done, marks, places, round_began))

        _, claimed_jobs = self.screen.claim(claim_next, has_room=True)
        return bool(claimed_jobs)

    def _frees_a_turn(self, report: Report) -> bool:
        outcome = report.outcome
        if outcome.kind is not Kind.DONE or outcome.recorded or outcome.has_hook:
            return False
        return can_hand_over(report.name)

    def _may_take_a_job(self) -> bool:
        # Queued jobs may have a better right to the free thread.
        is_idle = dialect().writes_alone and not self._has_backlog() and not logs.is_behind()
        return is_idle and self.screen.pool.wanted() > 0
