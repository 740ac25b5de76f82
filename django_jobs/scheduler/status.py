"""How each schedule stands, worked out from the clock so that it holds with no scheduler too."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Exists, OuterRef, Q
from django.utils.translation import gettext as _

from django_jobs.db import clock
from django_jobs.models import Job, Schedule
from django_jobs.models.schedules import ScheduleQuerySet
from django_jobs.models.states import ENDED
from django_jobs.scheduler import declarations, maintenance, service, storage, stored
from django_jobs.scheduler.declarations import Declaration, UnknownScheduleError
from django_jobs.scheduler.storage import LastJob
from django_jobs.utils.durations import spell
from django_jobs.utils.text import did_you_mean, one_line

# Housekeeping can wait for a system cron that comes round only every few minutes.
TASK_LATE_AFTER = timedelta(minutes=10)
# Of the stored schedules, of which there may be very many, a report names this many of each kind.
MOST_NAMED = 5


@dataclass(frozen=True, kw_only=True)
class ScheduleStatus:
    name: str
    runs: str
    timing: str
    builtin: bool
    stored: bool
    # False if it is meant for other environments.
    active: bool
    paused: bool
    # Whether it was paused because a record among its arguments is gone.
    orphaned: bool
    # Whether a scheduler has ever seen it.
    seen: bool
    last_run_at: datetime | None
    last_job_id: int | None
    outcome: str
    error: str
    # Seconds from when the last run was due until it started, or until now if it has yet to.
    delay: float | None
    skipped: int
    next_run_at: datetime | None
    # Seconds since `next_run_at`.
    overdue: float
    late: bool
    # Whether the last run to end has failed.
    failed: bool
    problem: str


class Summary(NamedTuple):
    """Counts of the stored schedules."""

    total: int
    paused: int
    late: int
    orphaned: int
    failed: int


def every_schedule() -> list[ScheduleStatus]:
    """The schedules in code and the maintenance tasks."""
    return _statuses(_known().values())


def of(name: str) -> ScheduleStatus:
    return _statuses([find(name)])[0]


def of_stored(rows: Iterable[Schedule], with_jobs: bool = True) -> list[ScheduleStatus]:
    found, now = storage.by_name(rows).values(), clock.now()
    jobs = storage.last_jobs(found if with_jobs else ())
    return [_status(stored.declaration_of(row), row, jobs, now) for row in found]


def stored_summary() -> Summary:
    return Summary(*(found.count() for found in stored_by_kind().values()))


def stored_by_kind() -> dict[str, ScheduleQuerySet]:
    """The stored schedules behind each count of the `Summary`."""
    everyone, running = storage.stored(), storage.running()
    last_job = Job.objects.filter(pk=OuterRef("last_job_id"))
    has_failed = Exists(last_job.filter(state="failed"))
    # The row's own outcome is that of the run before, until the last one has ended.
    had_failed = Q(outcome="failed") & ~Exists(last_job.filter(state__in=sorted(ENDED)))
    return {
        "total": everyone,
        "paused": everyone.filter(paused__in=[True]),
        "late": running.filter(next_run_at__lt=clock.now() - service.LATE_AFTER),
        "orphaned": everyone.filter(orphaned_at__isnull=False).order_by("-orphaned_at"),
        "failed": running.filter(has_failed | had_failed),
    }


def with_problems() -> list[ScheduleStatus]:
    """What is late, paused in code or orphaned, and the maintenance tasks that failed.

    Only a few stored schedules are among them. No job is read, so jobs' outcomes are unknown.
    """
    found, kinds = _statuses(_known().values(), with_jobs=False), stored_by_kind()
    troubled = [*kinds["late"][:MOST_NAMED], *kinds["orphaned"][:MOST_NAMED]]
    return [
        *(s for s in found if s.late or (s.paused and s.active) or (s.builtin and s.failed)),
        *of_stored(troubled, with_jobs=False),
    ]


def is_running(found: Iterable[ScheduleStatus]) -> bool:
    """Whether a scheduler is at work, judged by the maintenance tasks, which run often."""
    tasks = [each for each in found if each.builtin and not each.paused]
    return all(each.seen and each.overdue < service.LATE_AFTER.total_seconds() for each in tasks)


def find(name: str) -> Declaration:
    known, key = _known(), name.strip().lower()
    if key in known:
        return known[key]
    if key.isprintable() and (found := storage.by_name(storage.stored().filter(name=key))):
        return stored.declaration_of(*found.values())
    near = did_you_mean(name, known)
    raise UnknownScheduleError(f"There is no schedule called {name!r}.{near}")


def _known() -> dict[str, Declaration]:
    return dict(sorted(declarations.declared.items())) | maintenance.housekeeping()


def _statuses(wanted: Collection[Declaration], with_jobs: bool = True) -> list[ScheduleStatus]:
    rows, now = storage.read([declaration.name for declaration in wanted]), clock.now()
    jobs = storage.last_jobs(rows.values() if with_jobs else ())
    return [_status(d, rows.get(d.name) or Schedule(name=d.name), jobs, now) for d in wanted]


def _status(
    declaration: Declaration, row: Schedule, jobs: Mapping[int | None, LastJob], now: datetime
) -> ScheduleStatus:
    storage.note_outcomes(row, jobs)
    job, oldest = jobs.get(row.last_job_id), jobs.get(row.open_job_id)
    is_on = declaration.is_active and not row.paused
    due = declaration.next_run(row, now)
    overdue = max(now - due, timedelta()) if is_on else timedelta()
    allowed = TASK_LATE_AFTER if declaration.task else service.LATE_AFTER
    queued = [each.run_after for each in (oldest, job) if each and each.state == "queued"]
    waited = now - min(queued, default=now)
    started = row.last_run_at
    if job and job.attempts <= 1:
        started = job.started_at or (started if job.state in ENDED else now)
    delay = started - row.last_due_at if started and row.last_due_at else None
    error = one_line(row.error)
    problems = {
        _("No scheduler has seen it yet."): not row.rule,
        _("It is %s late.") % spell(overdue.total_seconds()): overdue > allowed,
        _("Its job has waited %s for a worker.") % spell(waited.total_seconds()): waited > allowed,
        _("Its last run failed: %s") % error: row.outcome == "failed",
    }
    problem = next((text for text, applies in problems.items() if applies and is_on), "")
    if row.orphaned_at:
        problem = _("It was paused, because a record among its arguments no longer exists.")
    return ScheduleStatus(
        name=row.name,
        runs=declaration.runs,
        timing=declaration.timing.text,
        builtin=bool(declaration.task),
        stored=isinstance(declaration, stored.StoredDeclaration),
        active=declaration.is_active,
        paused=row.paused,
        orphaned=bool(row.orphaned_at),
        seen=bool(row.rule),
        last_run_at=row.last_run_at,
        last_job_id=row.last_job_id if job else None,
        outcome=job.state if job else row.outcome,
        error=error,
        delay=None if delay is None else max(delay.total_seconds(), 0),
        skipped=row.skipped,
        next_run_at=due if is_on else None,
        overdue=overdue.total_seconds(),
        late=is_on and (overdue > allowed or not row.rule),
        failed=is_on and row.outcome == "failed",
        problem=problem,
    )
