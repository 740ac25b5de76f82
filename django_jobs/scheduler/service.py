"""Enqueueing each due time once, in the transaction that moves its schedule on.

Every scheduler reads the rows of its schedules in code once a second, and with them the stored
schedule that is due first. Whatever is due is locked, skipping the rows that another scheduler
holds, so several of them share the work and none leads.
"""

import logging
from collections.abc import Collection, Mapping
from datetime import datetime, timedelta

from django_jobs.db import clock
from django_jobs.db.connection import short_transaction
from django_jobs.engine.service import Service
from django_jobs.models import Schedule
from django_jobs.scheduler import declarations, runs, storage, stored
from django_jobs.scheduler.declarations import Declaration
from django_jobs.scheduler.runs import Run
from django_jobs.scheduler.timing import Unreadable

logger = logging.getLogger("django_jobs")

LATE_AFTER = timedelta(minutes=1)
# How late catch_up="skip" lets a run start once an earlier one has been missed altogether.
ON_TIME = timedelta(seconds=5)
# The most missed runs of one schedule, and the most stored schedules, in one transaction.
MOST_RUNS = 100
MOST_SCHEDULES = 500


class Scheduler(Service):
    def __init__(self) -> None:
        super().__init__("scheduler")
        self.schedules = {n: d for n, d in declarations.declared.items() if d.is_active}
        self._began: datetime | None = None
        # For each schedule in code, until when this process knows that nothing is left to enqueue.
        self._clear_until: dict[str, datetime] = {}
        self._next_due = 0.0

    def step(self) -> float:
        has_moved = self.tick(clock.now())
        pause = self._next_due - clock.timestamp()
        # What stays due waits for its last run, or is in another scheduler's hands.
        return min(pause, 1) if pause > 0 or has_moved else 0.2

    def run_round(self) -> bool:
        """Enqueue what was due at the first call, and can be now. Says whether there was any."""
        self._began, has_moved = self._began or clock.now(), False
        while self.tick(self._began):
            has_moved = True
        return has_moved

    def tick(self, now: datetime) -> bool:
        """Move on the schedules that are due, and return whether there were any."""
        found = storage.read_with_soonest(self.schedules)
        soonest = [row for name, row in found.items() if name not in self.schedules]
        rows = rows_of(self.schedules, now, found)
        has_moved = self._advance_declared(rows, now)
        if any(row.next_run_at <= now for row in soonest):
            has_moved |= advance_stored(now)
        times = [row.next_run_at for row in (*rows.values(), *soonest) if not row.paused]
        self._next_due = min(times).timestamp() if times else float("inf")
        return has_moved

    def _advance_declared(self, rows: dict[str, Schedule], now: datetime) -> bool:
        """Brings `rows` up to date as well."""
        has_moved = False
        if ids := [r.pk for r in rows.values() if self._needs_work(r, now) and not self._waits(r)]:
            with short_transaction():
                locked = storage.lock(Schedule.objects.filter(pk__in=ids), wait=False)
                pairs = [
                    (self.schedules[name], row)
                    for name, row in locked.items()
                    if self._needs_work(row, now)
                ]
                has_moved = _advance(pairs, now, self._clear_until)
            rows |= locked
        self._clear_until |= {n: now for n, row in rows.items() if not self._needs_work(row, now)}
        return has_moved

    def _needs_work(self, row: Schedule, now: datetime) -> bool:
        is_changed = row.rule != self.schedules[row.name].rule
        return not row.paused and (is_changed or row.next_run_at <= now)

    def _waits(self, row: Schedule) -> bool:
        """Whether it only waits for its last run, which is not worth a lock."""
        declaration = self.schedules[row.name]
        is_in_line = declaration.catch_up == "all" and not declaration.overlap
        return is_in_line and not storage.note_outcomes(row, storage.last_jobs([row]))


def advance_stored(now: datetime) -> bool:
    """Move on some of the stored schedules that are due, and return whether there were any."""
    due = storage.due(now)
    # On SQLite, even a transaction that finds nothing would hold up every writer.
    if not due.exists():
        return False
    with short_transaction():
        rows = storage.lock(due, wait=False, most=MOST_SCHEDULES).values()
        _advance([(stored.declaration_of(row), row) for row in rows], now, {})
    return bool(rows)


def rows_of(
    known: Mapping[str, Declaration], now: datetime, found: Mapping[str, Schedule] | None = None
) -> dict[str, Schedule]:
    """The rows of schedules in code. A new one waits, but a new maintenance task is due at once."""
    found = storage.read(known) if found is None else found
    if missing := [each for name, each in known.items() if name not in found]:
        storage.create(
            Schedule(name=d.name, rule=d.rule, next_run_at=now if d.task else d.timing.after(now))
            for d in missing
        )
        found = storage.read(known)
    return {name: found[name] for name in known}


def _advance(
    pairs: Collection[tuple[Declaration, Schedule]],
    now: datetime,
    clear_until: Mapping[str, datetime],
) -> bool:
    """Move locked schedules on and enqueue their runs. Returns whether there were any runs."""
    rows = [row for _, row in pairs]
    jobs = storage.last_jobs(rows)
    wanted: list[Run] = []
    for declaration, row in pairs:
        is_idle = storage.note_outcomes(row, jobs)
        row.next_run_at = declaration.next_run(row, now, clear_until.get(row.name))
        row.rule = declaration.rule
        if isinstance(declaration.timing, Unreadable):
            logger.error("The schedule %s cannot run. %s", row.name, declaration.timing.text)
            row.last_job_id, row.outcome, row.error = None, "failed", declaration.timing.text
        elif row.next_run_at <= now:
            wanted += [Run(declaration, row, due) for due in _take(declaration, row, is_idle, now)]
    runs.enqueue_all(wanted)
    storage.save_progress(rows)
    return bool(wanted)


def _take(declaration: Declaration, row: Schedule, is_idle: bool, now: datetime) -> list[datetime]:
    """Move a due schedule on, and return the due times that are to run."""
    timing, first = declaration.timing, row.next_run_at
    if declaration.catch_up == "all":
        dues: list[datetime] = []
        room = MOST_RUNS if declaration.overlap else int(is_idle)
        while row.next_run_at <= now and len(dues) < room:
            dues.append(row.next_run_at)
            row.next_run_at = timing.after(row.next_run_at)
        return dues
    due, row.next_run_at = timing.latest(first, now), timing.after(now)
    if not (is_idle or declaration.overlap):
        reason = f"job #{row.open_job_id}, the run before it, has not finished"
    elif declaration.catch_up == "skip" and now - due > (LATE_AFTER if due == first else ON_TIME):
        reason = "no scheduler was running then"
    else:
        return [due]
    logger.warning("The schedule %s skips its run of %s: %s.", row.name, due, reason)
    row.skipped += 1
    return []
