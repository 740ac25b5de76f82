"""The thread that records outcomes, stops cancelled jobs and rescues those of dead workers."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from itertools import filterfalse

from django_jobs.db import clock, connection
from django_jobs.db.errors import is_lock_error, is_outage
from django_jobs.engine import liveness, record
from django_jobs.engine.service import Service
from django_jobs.store import claims, steps
from django_jobs.store.outcomes import UNWANTED, Kind, Report, is_plain
from django_jobs.store.steps import ProgressById
from django_jobs.utils.durations import spell
from django_jobs.utils.text import one_line
from django_jobs.worker.heartbeat import Heartbeat
from django_jobs.worker.pool import Pool

logger = logging.getLogger("django_jobs")

# Outcomes gather for this long at most. If the worker dies meanwhile, their jobs run again.
GATHER = 0.025


class Recorder(Service):
    def __init__(self, pool: Pool, heartbeat: Heartbeat) -> None:
        super().__init__("recorder")
        self.pool, self.heartbeat, self.worker = pool, heartbeat, heartbeat.worker
        self.on_change: Callable[[], None] = lambda: None
        self.has_backlog: Callable[[], bool] = lambda: False
        self.must_restart = False
        # Whether no dead worker's jobs are known to be waiting for a rescue.
        self._has_rescued = False
        self._put_back_until = 0.0
        self._pending: list[Report] = []
        self._progress: ProgressById = {}
        self._saved_progress: ProgressById = {}
        self._last: dict[str, float] = {}

    @property
    def is_settled(self) -> bool:
        """Whether no job is about to come back, from a dead worker or after we put it back."""
        return self._has_rescued and time.monotonic() > self._put_back_until

    def step(self) -> float:
        reports, progressed = self.pool.take()
        self._pending += reports
        self._progress |= progressed
        if self._progress and (reports or self._is_time("progress", 0.25)):
            self._save_progress()
        if self._pending and (self._is_pressing(reports) or self._is_time("record", GATHER)):
            self._record_pending()
        if self._is_time("stops", 0.4):
            self._stop_unwanted()
        if self.worker.pk and self._is_time("news", 1):
            self._read_news()
        if self._pending:
            return self._last.get("record", 0) + GATHER - time.monotonic()
        return GATHER if self.pool.held else 1

    def _is_pressing(self, new: list[Report]) -> bool:
        """Whether waiting for more outcomes would gain nothing, or hold up other jobs."""
        is_full = len(self._pending) >= connection.CHUNK_ROWS
        return bool(new) and (is_full or not self.has_backlog() or not all(map(is_plain, new)))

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

    def _record_pending(self) -> None:
        # Plain done jobs go by themselves, since for them one statement is enough.
        plain = list(filter(is_plain, self._pending))
        others = list(filterfalse(is_plain, self._pending))
        sets = [*connection.chunks(plain, _size), *connection.chunks(others, _size)]
        left: list[Report] = []
        try:
            while sets:
                left += self._record(sets[0])
                del sets[0]
        finally:
            left += [report for unrecorded in sets for report in unrecorded]
            self.pool.recorded(count := len(self._pending) - len(left))
            self._pending = left
        if count and others:
            self.on_change()
        elif count and not self.pool.held:
            self.pool.on_free()

    def _record(self, reports: list[Report]) -> list[Report]:
        """Returns the reports that must wait."""
        stored = [report for report in reports if report.outcome.recorded]
        if stored:
            reports = [report for report in reports if not report.outcome.recorded]
        db = connection.current()
        raw = db.connection
        try:
            recorded = record.record(reports, self.worker.name) if reports else record.Recorded()
        except Exception as error:
            # When `atomic()` loses its connection it opens another, which hides the outage.
            if is_outage(error) or raw not in (None, db.connection):
                raise
            # One locked or unstorable job must not hold up the rest.
            if len(reports) > 1:
                half = len(reports) // 2
                return self._record(reports[:half] + stored) + self._record(reports[half:])
            if is_lock_error(error):
                return [reports[0], *stored]
            if self._is_time("complaint", 10):
                logger.exception("The outcome of job #%s cannot be recorded yet.", reports[0].id)
                # After a failover, it may lead to a server that has become read-only.
                db.close()
            return [_in_ascii(reports[0]), *stored]
        for report, _ in recorded.others:
            if report.outcome.delay and report.outcome.kind in (Kind.UNSTARTED, Kind.INTERRUPTED):
                self._put_back_until = time.monotonic() + report.outcome.delay
        if logger.isEnabledFor(logging.INFO):
            _log(recorded, stored)
        # As linked ones they skip the statement for plain jobs, which their lock would fail.
        return [report._replace(linked=True) for report in recorded.deferred]

    def _stop_unwanted(self) -> None:
        started_before = time.monotonic_ns() - 100_000_000
        held = {(j.claimed.id, j.claim) for j in self.pool.running() if j.started < started_before}
        if held and (gone := claims.unwanted(held, self.worker.pk)):
            self.pool.stop(lambda job: (job.claimed.id, job.claim) in gone, UNWANTED)

    def _read_news(self) -> None:
        self.must_restart, someone_is_silent = liveness.news(self.worker)
        if someone_is_silent or not self._has_rescued or self._is_time("sweep", 60):
            if cutoff := self.heartbeat.dead_before():
                liveness.rescue(cutoff)
                self._has_rescued = True
            else:
                self._has_rescued = not liveness.orphans(clock.after(-liveness.DEAD_AFTER))
            self.on_change()


def _size(report: Report) -> int:
    return len(report.outcome.result_json or report.outcome.traceback)


def _in_ascii(report: Report) -> Report:
    """For a database whose character set lacks some of the error's text."""
    texts = {name: getattr(report.outcome, name) for name in ("cause", "error", "traceback")}
    plain = {name: text.encode("ascii", "replace").decode() for name, text in texts.items()}
    return report._replace(outcome=report.outcome._replace(**plain))


def _log(recorded: record.Recorded, stored: list[Report]) -> None:
    for report in recorded.done + stored:
        took = spell((report.ended - report.started) / 1e9)
        logger.info("%s #%s done in %s", report.name, report.id, took)
    for report, row in recorded.others:
        name, kind = one_line(row.name), report.outcome.kind
        if row.state == "cancelled":
            logger.info("%s #%s cancelled: %s", name, row.id, one_line(row.last_error))
        elif row.state != "failed" and kind is not Kind.UNSTARTED:
            wait = spell(max((row.wake_at or row.run_after).timestamp() - clock.timestamp(), 0))
            reason = "snoozed" if kind is Kind.SNOOZE else one_line(report.outcome.cause)
            logger.info("%s #%s runs again in %s (%s)", name, row.id, wait, reason)
