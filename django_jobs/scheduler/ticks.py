"""Enqueueing each due time once, in the transaction that moves its schedule on."""

from __future__ import annotations

import logging
from datetime import datetime, timedelta

from django_jobs.loops import Loop
from django_jobs.models import Job, Schedule
from django_jobs.models.job import ENDED
from django_jobs.scheduler import declarations
from django_jobs.scheduler.declarations import Declaration
from django_jobs.scheduler.timing import INSTANT
from django_jobs.store import clock, schedules
from django_jobs.store.connection import short_transaction
from django_jobs.text import digest, one_line

logger = logging.getLogger("django_jobs")

LATE_AFTER = timedelta(minutes=1)
# How late catch_up="skip" lets a run start once an earlier one has been missed altogether.
ON_TIME = timedelta(seconds=5)
MOST_AT_ONCE = 100


class Ticker(Loop):
    def __init__(self) -> None:
        super().__init__("scheduler")
        self.schedules = {n: d for n, d in declarations.declared.items() if d.is_active}
        self._in_line = {
            n for n, d in self.schedules.items() if d.catch_up == "all" and not d.overlap
        }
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
        rows = schedules.read(self.schedules)
        if missing := self.schedules.keys() - rows.keys():
            schedules.create(new_row(self.schedules[name], now) for name in missing)
            rows = schedules.read(self.schedules)
        waiting = [row for row in rows.values() if self._needs_work(row, now)]
        enqueued = False
        if waiting := self._unblocked(waiting):
            with short_transaction():
                locked = schedules.lock([row.pk for row in waiting], wait=False)
                jobs = schedules.last_jobs(locked.values())
                for row in locked.values():
                    if self._needs_work(row, now):
                        enqueued |= self._advance(row, jobs.get(row.last_job_id), now)
            rows |= locked
        self._clear_until |= {n: now for n, row in rows.items() if not self._needs_work(row, now)}
        times = [row.next_run_at.timestamp() for row in rows.values() if not row.paused]
        self._next_due = min(times, default=float("inf"))
        return enqueued

    def _needs_work(self, row: Schedule, now: datetime) -> bool:
        is_changed = row.rule != rule_of(self.schedules[row.name])
        return not row.paused and (is_changed or row.next_run_at <= now)

    def _unblocked(self, rows: list[Schedule]) -> list[Schedule]:
        """Leave out those that only wait for their last run, which is not worth a lock."""
        in_line = [row for row in rows if row.name in self._in_line]
        busy = {i for i, job in schedules.last_jobs(in_line).items() if job.state not in ENDED}
        return [row for row in rows if row.last_job_id not in busy]

    def _advance(self, row: Schedule, last: schedules.LastJob | None, now: datetime) -> bool:
        declaration = self.schedules[row.name]
        if row.rule != rule_of(declaration):
            row.next_run_at = retimed(declaration, row, now, self._clear_until.get(row.name))
            row.rule = rule_of(declaration)
        is_free = schedules.note_outcome(row, last) or declaration.overlap
        dues = self._take(declaration, row, is_free, now) if row.next_run_at <= now else []
        for due in dues:
            try:
                enqueue(declaration, row, due)
            except (LookupError, TypeError, ValueError) as error:
                logger.exception("The schedule %s cannot enqueue its job.", row.name)
                row.last_job_id, row.outcome, row.error = None, "failed", one_line(str(error), 1000)
        row.save()
        return bool(dues)

    def _take(
        self, declaration: Declaration, row: Schedule, is_free: bool, now: datetime
    ) -> list[datetime]:
        """Move a due schedule on, and return the due times that are to run."""
        timing, first = declaration.timing, row.next_run_at
        if declaration.catch_up == "all":
            dues: list[datetime] = []
            room = MOST_AT_ONCE if declaration.overlap else int(is_free)
            while row.next_run_at <= now and len(dues) < room:
                dues.append(row.next_run_at)
                row.next_run_at = timing.after(row.next_run_at)
            return dues
        due, row.next_run_at = timing.latest(first, now), timing.after(now)
        if not is_free:
            reason = f"job #{row.last_job_id}, the run before it, has not finished"
        elif declaration.catch_up == "skip" and now - due > (
            LATE_AFTER if due == first else ON_TIME
        ):
            reason = "no scheduler was running then"
        else:
            return [due]
        logger.warning("The schedule %s skips its run of %s: %s.", row.name, due, reason)
        row.skipped, row.last_skipped_at = row.skipped + 1, due
        return []


def rule_of(declaration: Declaration) -> str:
    return digest(declaration.timing.rule)


def new_row(declaration: Declaration, now: datetime) -> Schedule:
    due = now if declaration.chore else declaration.timing.after(now)
    return Schedule(name=declaration.name, rule=rule_of(declaration), next_run_at=due)


def retimed(
    declaration: Declaration, row: Schedule, now: datetime, clear_until: datetime | None = None
) -> datetime:
    """The next run of a schedule whose row follows another timing: at most one that is overdue.

    During a deploy, old and new code take the row from each other. Each then runs at its own
    times, and a time that they share runs once.
    """
    since = clear_until or (min(now, row.next_run_at - INSTANT) if row.rule else now)
    first = declaration.timing.after(max(since, row.last_due_at or since))
    return declaration.timing.latest(first, now)


def enqueue(declaration: Declaration, row: Schedule, due: datetime) -> Job:
    """Enqueue a run of a locked schedule. Save the row afterwards."""
    job = declaration.call(due).enqueue()
    row.last_job_id, row.last_due_at, row.last_run_at, row.skipped = job.pk, due, clock.now(), 0
    return job
