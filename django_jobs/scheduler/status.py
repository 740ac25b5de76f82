"""How each schedule stands, worked out from the clock so that it holds with no scheduler too."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.utils.translation import gettext as _

from django_jobs.durations import spell
from django_jobs.models import Schedule
from django_jobs.scheduler import declarations, keeper, ticks
from django_jobs.scheduler.declarations import Declaration, UnknownScheduleError
from django_jobs.store import clock, schedules
from django_jobs.store.schedules import LastJob
from django_jobs.suggest import did_you_mean
from django_jobs.text import one_line

# Housekeeping can wait for a system cron that comes round only every few minutes.
CHORE_LATE_AFTER = timedelta(minutes=10)


@dataclass(frozen=True, kw_only=True)
class ScheduleStatus:
    name: str
    runs: str
    timing: str
    builtin: bool
    # False if it is meant for other environments.
    active: bool
    paused: bool
    # Whether a scheduler has ever seen it.
    seen: bool
    last_run_at: datetime | None
    last_job_id: int | None
    outcome: str
    error: str
    # Seconds from when the last run was due until it started.
    delay: float | None
    skipped: int
    last_skipped_at: datetime | None
    next_run_at: datetime | None
    # Seconds since `next_run_at`.
    overdue: float
    late: bool
    # Whether the last run to end has failed.
    failed: bool
    problem: str


def every_schedule() -> list[ScheduleStatus]:
    return _statuses(_known().values())


def of(name: str) -> ScheduleStatus:
    return _statuses([find(name)])[0]


def in_trouble() -> list[ScheduleStatus]:
    """The late schedules and the failed chores. The job table is read only if there are some."""
    known, now = _known(), clock.now()
    rows = schedules.read(known)
    rough = ((d, _status(d, rows.get(name), None, now)) for name, d in known.items())
    return _statuses([d for d, found in rough if found.late or (found.builtin and found.failed)])


def is_running(found: Iterable[ScheduleStatus]) -> bool:
    """Whether a scheduler is at work. Housekeeping is never far apart, so it is their pulse."""
    lately = clock.now() - 1.5 * ticks.LATE_AFTER
    return any(
        each.builtin and each.seen and (each.last_run_at or lately) > lately for each in found
    )


def find(name: str) -> Declaration:
    known = _known()
    if (declaration := known.get(name.strip().lower())) is None:
        near = did_you_mean(name, known)
        raise UnknownScheduleError(f"There is no schedule called {name!r}.{near}")
    return declaration


def _known() -> dict[str, Declaration]:
    return dict(sorted(declarations.declared.items())) | keeper.housekeeping()


def _statuses(wanted: Collection[Declaration]) -> list[ScheduleStatus]:
    rows = schedules.read([declaration.name for declaration in wanted])
    jobs, now = schedules.last_jobs(rows.values()), clock.now()
    pairs = ((declaration, rows.get(declaration.name)) for declaration in wanted)
    return [_status(d, row, jobs.get(row.last_job_id if row else None), now) for d, row in pairs]


def _status(
    declaration: Declaration, row: Schedule | None, job: LastJob | None, now: datetime
) -> ScheduleStatus:
    row = row or Schedule(name=declaration.name, next_run_at=now)
    schedules.note_outcome(row, job)
    is_on = declaration.is_active and not row.paused
    is_current = row.rule == ticks.rule_of(declaration)
    due = row.next_run_at if is_current else ticks.retimed(declaration, row, now)
    overdue = max(now - due, timedelta()) if is_on else timedelta()
    allowed = CHORE_LATE_AFTER if declaration.chore else ticks.LATE_AFTER
    started = job.started_at if job and job.attempts == 1 else row.last_run_at
    waited = now - job.run_after if job and job.state == "queued" else timedelta()
    error = one_line(row.error)
    delay = started - row.last_due_at if started and row.last_due_at else None
    problems = {
        _("No scheduler has seen it yet."): not row.rule,
        _("It is %s late.") % spell(overdue.total_seconds()): overdue > allowed,
        _("Its job has waited %s for a worker.") % spell(waited.total_seconds()): waited > allowed,
        _("Its last run failed: %s") % error: row.outcome == "failed",
    }
    return ScheduleStatus(
        name=row.name,
        runs=declaration.runs,
        timing=declaration.timing.text,
        builtin=bool(declaration.chore),
        active=declaration.is_active,
        paused=row.paused,
        seen=bool(row.rule),
        last_run_at=row.last_run_at,
        last_job_id=row.last_job_id if job else None,
        outcome=job.state if job else row.outcome,
        error=error,
        delay=None if delay is None else max(delay.total_seconds(), 0),
        skipped=row.skipped,
        last_skipped_at=row.last_skipped_at,
        next_run_at=due if is_on else None,
        overdue=overdue.total_seconds(),
        late=is_on and (overdue > allowed or not row.rule),
        failed=is_on and row.outcome == "failed",
        problem=next((text for text, applies in problems.items() if applies and is_on), ""),
    )
