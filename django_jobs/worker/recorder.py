"""The thread that records outcomes, stops cancelled jobs and rescues those of dead workers.

Outcomes are written in sets, and stay in memory until the database has taken them. One that cannot
be written is set apart by halving its set, so that it holds up no other.
"""

import logging
import time
from collections.abc import Callable, Container
from itertools import filterfalse, repeat
from operator import attrgetter

from django_jobs import logs
from django_jobs.api import registry
from django_jobs.db import clock, connection
from django_jobs.db.errors import is_lock_error, is_outage
from django_jobs.db.sharing import Role
from django_jobs.engine import liveness, record
from django_jobs.engine.service import Service, for_log
from django_jobs.store import claims, crashes, steps
from django_jobs.store.outcomes import UNWANTED, Kind, Report, is_plain
from django_jobs.store.steps import ProgressById
from django_jobs.store.tally import Tally
from django_jobs.worker import outcome_log
from django_jobs.worker.handover import FEW, Handover
from django_jobs.worker.heartbeat import Heartbeat
from django_jobs.worker.screening import Screen
from django_jobs.worker.unrecorded import size_of

logger = logging.getLogger("django_jobs")

# Outcomes gather for this long at most. If the worker dies meanwhile, their jobs run again.
GATHER = 0.025
# When the database refuses this many outcomes, the fault is not with a single job.
MOST_REFUSED = 10


class Recorder(Service):
    role = Role.RECORDING

    def __init__(
        self,
        screen: Screen,
        heartbeat: Heartbeat,
        *,
        on_change: Callable[[], None],
        on_idle: Callable[[], None],
        on_restart: Callable[[], None],
        has_backlog: Callable[[], bool],
    ) -> None:
        """`on_change` is called when other jobs may have become ready, and `on_idle` when the last
        outcome is recorded. `has_backlog` says whether more jobs wait to be claimed.
        """
        super().__init__("recorder")
        self.pool, self.heartbeat, self.worker = screen.pool, heartbeat, heartbeat.worker
        self._screen, self._handover = screen, Handover(screen, has_backlog)
        self._on_change, self._on_idle, self._on_restart = on_change, on_idle, on_restart
        self._has_backlog = has_backlog
        # By job id, why its outcome could not be written, and since when.
        self.refused: dict[int, tuple[Exception, float]] = {}
        # Whether no dead worker's jobs are known to be waiting for a rescue.
        self._has_rescued = False
        self._put_back_until = 0.0
        self._pending: list[Report] = []
        self._progress: ProgressById = {}
        self._saved_progress: ProgressById = {}
        self._tally = Tally()
        self._long_running: set[tuple[int, int]] = set()
        self._last: dict[str, float] = {}

    @property
    def is_settled(self) -> bool:
        """Whether no job is about to come back, from a dead worker or after we put it back."""
        return self._has_rescued and time.monotonic() > self._put_back_until

    @property
    def is_failing(self) -> bool:
        """Whether the worker should take no more jobs, because it could not record them."""
        return self.stalled_for > 1 or len(self.refused) >= MOST_REFUSED

    def step(self) -> float:
        reports, progressed = self.pool.take()
        self._pending += reports
        self._progress |= progressed
        if self._progress and (reports or self._is_time("progress", 0.25)):
            self._save_progress()
        if len(reports) <= FEW:
            reports = [report for report in reports if not self._hand_over(report)]
        # Refused outcomes alone are not worth trying many times a second.
        gather = GATHER if len(self._pending) > len(self.refused) else 0.5
        if self._pending and self._is_time("record", 0 if self._is_pressing(reports) else gather):
            self._record_pending()
        if self._tally.is_due:
            self._save_tally()
        if self._is_time("running", 0.4):
            self._check_running()
        if self.worker.pk and self._is_time("workers", 1):
            self._check_workers()
        if self._pending:
            return min(self._last.get("record", 0) + gather - time.monotonic(), GATHER)
        return GATHER if self.pool.held or self._tally.figures else 1

    def finish(self) -> None:
        self._tally.save()

    def _is_pressing(self, new: list[Report]) -> bool:
        """Whether waiting for more outcomes would gain nothing, or leave a key or limit stale."""
        is_full = len(self._pending) >= connection.CHUNK_ROWS
        all_can_wait = all(map(can_wait, new, repeat(self._screen.ample_claims)))
        return bool(new) and (is_full or not self._has_backlog() or not all_can_wait)

    def _is_time(self, task: str, every: float) -> bool:
        now = time.monotonic()
        if task in self._last and now - self._last[task] < every:
            return False
        self._last[task] = now
        return True

    def _save_progress(self) -> None:
        if new := {k: v for k, v in self._progress.items() if self._saved_progress.get(k) != v}:
            steps.save_progress(new)
        self._saved_progress, self._progress = self._progress, {}

    def _save_tally(self) -> None:
        """Statistics that cannot be saved are dropped."""
        if not self._carry_on_after(self._tally.save):
            self._tally = Tally()

    def _carry_on_after(self, task: Callable[[], None]) -> bool:
        """Do something whose failure must not stop the recording, and say whether it worked."""
        try:
            task()
        except Exception as error:
            if is_outage(error):
                raise
            self.complain(error)
            return False
        return True

    def _hand_over(self, report: Report) -> bool:
        if not (report.linked and self._handover.record(report)):
            return False
        self._pending.remove(report)
        self.pool.recorded([report], [])
        self._tally.add_attempts([report])
        if logger.isEnabledFor(logging.INFO):
            outcome_log.write([report], [])
        return True

    def _record_pending(self) -> None:
        # Plain done jobs go by themselves, since for them one statement is enough.
        others = list(filterfalse(is_plain, self._pending))
        plain = sorted(
            filter(is_plain, self._pending) if others else self._pending, key=attrgetter("id")
        )
        sets = [
            *connection.chunks(plain, size_of if self.pool.unrecorded.size else None),
            *connection.chunks(others, size_of),
        ]
        left: list[Report] = []
        try:
            while sets:
                left += self._record(sets[0])
                del sets[0]
        finally:
            left += [report for unrecorded in sets for report in unrecorded]
            self.pool.recorded(self._pending, left)
            count, self._pending = len(self._pending) - len(left), left
            self.refused = {r.id: self.refused[r.id] for r in left if r.id in self.refused}
        if count and others:
            self._on_change()
        elif count and not self.pool.held:
            self._on_idle()

    def _record(self, reports: list[Report]) -> list[Report]:
        """Returns the reports that must wait."""
        # An atomic job has stored its own outcome, which only needs counting and logging.
        stored = [report for report in reports if report.outcome.recorded]
        if stored:
            reports = [report for report in reports if not report.outcome.recorded]
        db = connection.current()
        db.ensure_connection()
        raw, recorded = db.connection, record.Recorded()
        try:
            if reports:
                recorded = record.record(reports, self.worker.name, self._tally)
        except Exception as error:
            # When `atomic()` loses its connection it opens another, which hides the outage.
            if is_outage(error) or db.connection is not raw:
                raise
            if len(reports) > 1:
                half = len(reports) // 2
                return self._record(reports[:half] + stored) + self._record(reports[half:])
            return [
                reports[0] if is_lock_error(error) else self._refuse(reports[0], error),
                *stored,
            ]
        self._tally.add_attempts(stored)
        for report, _ in recorded.others:
            if report.outcome.delay and report.outcome.kind in (Kind.UNSTARTED, Kind.INTERRUPTED):
                self._put_back_until = time.monotonic() + report.outcome.delay
        if logger.isEnabledFor(logging.INFO):
            outcome_log.write(recorded.done + stored, recorded.others)
        # Marked as linked, they skip the statement for plain jobs, which would meet the lock again.
        return [report._replace(linked=True) for report in recorded.deferred]

    def _refuse(self, report: Report, error: Exception) -> Report:
        """Returns the report in ASCII, in case the database's character set was the trouble."""
        since = self.refused[report.id][1] if report.id in self.refused else time.monotonic()
        self.refused = self.refused | {report.id: (error, since)}
        if self._is_time("complaint", 10):
            logger.error(
                "The outcome of job #%s cannot be recorded yet.",
                report.id,
                exc_info=for_log(error),
                extra=logs.about(report.id, report.name, report.queue_name, report.attempt),
            )
        texts = {name: getattr(report.outcome, name) for name in ("cause", "error", "traceback")}
        plain = {name: text.encode("ascii", "replace").decode() for name, text in texts.items()}
        return report._replace(outcome=report.outcome._replace(**plain))

    def _check_running(self) -> None:
        """Stop the jobs that are cancelled or no longer ours. Quick ones are not worth a query."""
        started_before = time.monotonic_ns() - 100_000_000
        jobs = [job for job in self.pool.running() if job.started < started_before]
        held = {(job.claimed.id, job.claim) for job in jobs}
        if held and (gone := claims.unwanted(held, self.worker.pk)):
            self.pool.stop(lambda job: (job.claimed.id, job.claim) in gone, UNWANTED)
        crashes.note_started(
            job.claimed for job in jobs if (job.claimed.id, job.claim) not in self._long_running
        )
        self._long_running = held

    def _check_workers(self) -> None:
        must_restart, someone_is_silent = liveness.news(self.worker)
        if must_restart:
            self._on_restart()
        if someone_is_silent or not self._has_rescued or self._is_time("sweep", 60):
            if cutoff := self.heartbeat.dead_before():
                self._carry_on_after(lambda: liveness.rescue(cutoff))
                self._has_rescued = True
            else:
                self._has_rescued = not liveness.orphans(clock.after(-liveness.DEAD_AFTER))
            self._on_change()


def can_wait(report: Report, ample_claims: Container[int]) -> bool:
    """Whether the outcome may gather with others, while the worker has a backlog.

    A success gives nothing back to a rate, and no job waits for its place while plenty are free.
    Gathering those adds a third to the benchmark's "queries in fifty places". But a success frees a
    key, and it resets a breaker, which must not happen after another worker has recorded later
    failures.
    """
    if is_plain(report):
        return True
    options = registry.options_of(report.name)
    if report.outcome.kind is not Kind.DONE or options.keyed or not options.limit:
        return False
    return not options.limit.breaker and report.claim in ample_claims
