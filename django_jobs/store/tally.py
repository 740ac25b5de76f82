"""Counting attempts as they are recorded, so that nothing later in a job's life can hide them.

A worker adds up its attempts in memory, and twice a second inserts one pending row of statistics
for each job name. It updates no row, so workers never wait for each other. Readers include the
pending rows, and `housekeeping.rollup` folds them into the rest.
"""

import time
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from operator import attrgetter, sub

from django_jobs.db import clock
from django_jobs.models import Statistic
from django_jobs.models.states import ENDED
from django_jobs.models.statistics import Period
from django_jobs.store.figures import Figures
from django_jobs.store.outcomes import NOT_STARTED, Kind, Report
from django_jobs.store.rows import Row

# A worker that is killed outright loses the counts of this many seconds at most.
SAVE_EVERY = 0.5

_OUTCOMES = {
    Kind.DONE: "done",
    Kind.FATAL: "failed",
    Kind.SUSPENDED: "suspended",
    Kind.SNOOZE: "snoozed",
    Kind.INTERRUPTED: "interrupted",
    Kind.SUSPECT: "interrupted",
    Kind.LOST: "interrupted",
}


class Tally:
    def __init__(self) -> None:
        # By queue and job name.
        self.figures: dict[tuple[str, str], Figures] = defaultdict(Figures)
        self._saved_at = float("-inf")

    @property
    def is_due(self) -> bool:
        return bool(self.figures) and time.monotonic() - self._saved_at >= SAVE_EVERY

    def add_attempts(
        self,
        reports: Sequence[Report],
        others: Sequence[tuple[Report, Row]] = (),
        deferred: Sequence[Report] = (),
    ) -> None:
        """Count reports that have been recorded, except the `deferred`, which will come again.

        `others` has the new rows of the jobs that are not done. A report whose job was deleted
        meanwhile has no row, and counts all the same.
        """
        if skipped := {(r.id, r.claim) for r in (*deferred, *(report for report, _ in others))}:
            reports = [r for r in reports if (r.id, r.claim) not in skipped]
        for report, row in others:
            report = report._replace(queue_name=row.queue_name, name=row.name)
            self._add_alike([report], row.state)
        for alike in _by_job_and_outcome(reports):
            if alike[0].queue_name:
                self._add_alike(alike, "done" if alike[0].outcome.kind is Kind.DONE else None)

    def save(self) -> None:
        if self.figures:
            minute = datetime.fromtimestamp(clock.timestamp() // 60 * 60, UTC)
            Statistic.objects.bulk_create(
                figures.as_row(Period.PENDING, minute, *key)
                for key, figures in self.figures.items()
            )
            self.figures.clear()
        self._saved_at = time.monotonic()

    def _add_alike(self, reports: Sequence[Report], state: str | None) -> None:
        """Count reports of one queue, name and kind. `state` is their jobs' now, if they exist."""
        first, kind = reports[0], reports[0].outcome.kind
        key = (first.queue_name, first.name)
        if state in ENDED:
            self.figures[key].ended[str(state)] += len(reports)
        if kind in NOT_STARTED:
            return
        figures = self.figures[key]
        figures.attempts[_outcome(kind, state)] += len(reports)
        if first.started and first.due is not None:
            started = list(map(attrgetter("started"), reports))
            figures.timed += len(reports)
            figures.run.observe(
                list(map(sub, map(attrgetter("ended"), reports), started, strict=True))
            )
            figures.wait.observe(list(map(sub, started, _monotonic_dues(reports), strict=True)))


def count_endings(jobs: Sequence[Row]) -> None:
    """Count jobs that have ended without an attempt, in the transaction that ends them."""
    tally = Tally()
    for row in jobs:
        tally.figures[row.queue_name, row.name].ended[row.state] += 1
    tally.save()


def _outcome(kind: Kind, state: str | None) -> str:
    return str(state) if state in ENDED else _OUTCOMES.get(kind, "retried")


def _by_job_and_outcome(reports: Sequence[Report]) -> list[Sequence[Report]]:
    # A busy worker's sets are mostly of one sort, which `count` confirms without a Python loop.
    # That keeps the benchmark's drain of empty jobs at its rate.
    columns = [list(map(attrgetter(name), reports)) for name in ("queue_name", "name", "outcome")]
    if reports and all(column.count(column[0]) == len(column) for column in columns):
        return [reports]
    groups: dict[tuple[str, str, str], list[Report]] = defaultdict(list)
    for report in reports:
        groups[report.queue_name, report.name, report.outcome.kind._name_].append(report)
    return list(groups.values())


def _monotonic_dues(reports: Sequence[Report]) -> list[float]:
    """When each job fell due, on the clock of its report's times."""
    dues, offset = list(map(attrgetter("due"), reports)), clock.monotonic_offset()
    # Jobs that were enqueued together share a moment, which is then converted once.
    converted = {
        due: (due if isinstance(due, float) else clock.read(due).timestamp()) * 1e9 - offset
        for due in set(dues)
    }
    return list(map(converted.__getitem__, dues))
