"""Enqueueing each due time once, in the transaction that moves its schedule on."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from datetime import datetime, timedelta

from django_jobs.db import clock
from django_jobs.db.connection import short_transaction
from django_jobs.engine.service import Service
from django_jobs.models import Job, Schedule
from django_jobs.models.fields import to_utc
from django_jobs.scheduler import declarations, storage
from django_jobs.scheduler.declarations import Declaration
from django_jobs.scheduler.timing import INSTANT
from django_jobs.utils.text import one_line

logger = logging.getLogger("django_jobs")

LATE_AFTER = timedelta(minutes=1)
# How late catch_up="skip" lets a run start once an earlier one has been missed altogether.
ON_TIME = timedelta(seconds=5)
MOST_AT_ONCE = 100


class Scheduler(Service):
    def __init__(self) -> None:
        super().__init__("scheduler")
        self.schedules = {n: d for n, d in declarations.declared.items() if d.is_active}
        self._began: datetime | None = None
        # For each schedule, until when this process knows that nothing is left to enqueue.
        self._clear_until: dict[str, datetime] = {}
        self._next_due = 0.0

    def step(self) -> float:
        if not self.schedules:
            return 3600
        enqueued = self.tick(clock.now())
        pause = self._next_due - clock.timestamp()
        # What stays due waits for its last run, or is in another scheduler's hands.
        return min(pause, 1) if pause > 0 or enqueued else 0.2

    def run_round(self) -> bool:
        """Enqueue what was due at the first call, and can be now. Says whether there was any."""
        self._began, enqueued = self._began or clock.now(), False
        while self.tick(self._began):
            enqueued = True
        return enqueued

    def tick(self, now: datetime) -> bool:
        rows, enqueued = rows_of(self.schedules, now), False
        if ids := [r.pk for r in rows.values() if self._needs_work(r, now) and not self._waits(r)]:
            with short_transaction():
                locked = storage.lock(ids, wait=False)
                jobs = storage.last_jobs(locked.values())
                for row in locked.values():
                    if self._needs_work(row, now):
                        enqueued |= self._advance(row, storage.note_outcomes(row, jobs), now)
            rows |= locked
        self._clear_until |= {n: now for n, row in rows.items() if not self._needs_work(row, now)}
        times = [row.next_run_at.timestamp() for row in rows.values() if not row.paused]
        self._next_due = min(times, default=float("inf"))
        return enqueued

    def _needs_work(self, row: Schedule, now: datetime) -> bool:
        is_changed = row.rule != self.schedules[row.name].rule
        return not row.paused and (is_changed or row.next_run_at <= now)

    def _waits(self, row: Schedule) -> bool:
        """Whether it only waits for its last run, which is not worth a lock."""
        declaration = self.schedules[row.name]
        is_in_line = declaration.catch_up == "all" and not declaration.overlap
        return is_in_line and not storage.note_outcomes(row, storage.last_jobs([row]))

    def _advance(self, row: Schedule, is_idle: bool, now: datetime) -> bool:
        declaration = self.schedules[row.name]
        row.next_run_at = next_run(declaration, row, now, self._clear_until.get(row.name))
        row.rule = declaration.rule
        dues = _take(declaration, row, is_idle, now) if row.next_run_at <= now else []
        for due in dues:
            try:
                enqueue(declaration, row, due)
            except (LookupError, TypeError, ValueError) as error:
                logger.exception("The schedule %s cannot enqueue its job.", row.name)
                row.last_job_id, row.outcome, row.error = None, "failed", one_line(str(error), 1000)
        row.save()
        return bool(dues)


def _take(declaration: Declaration, row: Schedule, is_idle: bool, now: datetime) -> list[datetime]:
    """Move a due schedule on, and return the due times that are to run."""
    timing, first = declaration.timing, row.next_run_at
    if declaration.catch_up == "all":
        dues: list[datetime] = []
        room = MOST_AT_ONCE if declaration.overlap else int(is_idle)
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


def rows_of(known: Mapping[str, Declaration], now: datetime) -> dict[str, Schedule]:
    """A new schedule's row is made here. A chore is due at once, and the others wait."""
    rows = storage.read(known)
    if missing := [each for name, each in known.items() if name not in rows]:
        storage.create(
            Schedule(name=d.name, rule=d.rule, next_run_at=now if d.task else d.timing.after(now))
            for d in missing
        )
        rows = storage.read(known)
    return rows


def next_run(
    declaration: Declaration, row: Schedule, now: datetime, clear_until: datetime | None = None
) -> datetime:
    """When a schedule is due. If its row follows another timing, at most one run is overdue.

    During a deploy, old and new code take the row from each other. Each then runs at its own
    times, and a time that they share runs once.
    """
    if row.rule == declaration.rule:
        return to_utc(row.next_run_at)
    since = clear_until or (min(now, row.next_run_at - INSTANT) if row.rule else now)
    first = declaration.timing.after(max(since, row.last_due_at or since))
    return declaration.timing.latest(first, now)


def enqueue(declaration: Declaration, row: Schedule, due: datetime) -> Job:
    """Enqueue a run of a locked schedule. Save the row afterwards."""
    job = declaration.call(due).enqueue()
    row.last_job_id, row.last_due_at, row.last_run_at, row.skipped = job.pk, due, clock.now(), 0
    return job
