"""Schedules' rows. Whoever holds a row's lock decides its due time, so no leader is needed."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from operator import attrgetter
from typing import Any, NamedTuple

from django.db.models import Exists, OuterRef, Q, Subquery
from django.db.models.expressions import RawSQL

from django_jobs.db.connection import chunks, current
from django_jobs.models import Job, Schedule
from django_jobs.models.fields import to_utc
from django_jobs.models.schedules import ScheduleQuerySet
from django_jobs.models.states import ENDED, UNFINISHED
from django_jobs.scheduler import declarations

# The columns that change as a schedule runs. Rows that fall due together mostly agree in them.
_PROGRESS = ("rule", "next_run_at", "last_due_at", "last_run_at", "outcome", "error", "skipped")
_JOB_IDS = ("last_job_id", "open_job_id")


class LastJob(NamedTuple):
    state: str
    error: str
    attempts: int
    run_after: datetime
    started_at: datetime | None


def stored() -> ScheduleQuerySet:
    """The stored schedules, except any whose name a schedule in code has since taken."""
    return Schedule.objects.stored().exclude(name__in=list(declarations.declared))


def running() -> ScheduleQuerySet:
    """The stored schedules that are not paused, soonest first."""
    # Django writes `paused=False` as `NOT paused`, for which SQLite uses no index.
    return stored().filter(paused__in=[False]).order_by("next_run_at")


def due(now: datetime) -> ScheduleQuerySet:
    """The stored schedules that are due, except those that wait in line behind their last run."""
    found = running().filter(next_run_at__lte=now)
    unfinished = Job.objects.filter(state__in=sorted(UNFINISHED))
    last, oldest = (Exists(unfinished.filter(pk=OuterRef(name))) for name in _JOB_IDS)
    return found.exclude(Q(catch_up="all", overlap=False) & (last | oldest))


def read(names: Collection[str]) -> dict[str, Schedule]:
    return by_name(Schedule.objects.filter(name__in=names))


def read_with_soonest(names: Collection[str]) -> dict[str, Schedule]:
    """These rows and the stored schedule that is due first, in an idle scheduler's one query."""
    soonest = Schedule.objects.filter(pk=Subquery(running().values("pk")[:1]))
    return by_name(Schedule.objects.filter(name__in=names).union(soonest, all=True))


def lock(found: ScheduleQuerySet, wait: bool, most: int | None = None) -> dict[str, Schedule]:
    """Without `wait`, the rows that others hold are left out."""
    skip = not wait and current().features.has_select_for_update_skip_locked
    return by_name(found.select_for_update(skip_locked=skip)[:most])


def lock_or_create(name: str, now: datetime) -> Schedule:
    # Updating a row that exists locks it at once. Ignoring the conflict would take a shared lock
    # on MySQL, from which two callers can only go on to a deadlock.
    has_target = current().features.supports_update_conflicts_with_target
    Schedule.objects.bulk_create(
        [Schedule(name=name, next_run_at=now)],
        update_conflicts=True,
        update_fields=["name"],
        unique_fields=["name"] if has_target else None,
    )
    return lock(Schedule.objects.filter(name=name), wait=True)[name]


def create(rows: Iterable[Schedule]) -> None:
    Schedule.objects.bulk_create(sorted(rows, key=str), ignore_conflicts=True)


def save_progress(rows: Iterable[Schedule]) -> None:
    """Save locked rows with one statement for all that differ only in their jobs."""
    alike: dict[tuple[Any, ...], list[Schedule]] = defaultdict(list)
    for row in rows:
        alike[attrgetter(*_PROGRESS)(row)].append(row)
    for values, same in alike.items():
        changes = dict(zip(_PROGRESS, values, strict=True))
        changes |= {name: _per_row(same, name) for name in _JOB_IDS}
        Schedule.objects.filter(pk__in=[row.pk for row in same]).update(**changes)


def last_jobs(rows: Iterable[Schedule]) -> dict[int | None, LastJob]:
    columns = ("id", "state", "last_error", "attempts", "run_after", "started_at")
    return {
        job_id: LastJob(state, error, attempts, to_utc(run_after), started and to_utc(started))
        for ids in chunks({job_id for row in rows for job_id in _job_ids(row)})
        for job_id, state, error, attempts, run_after, started in (
            Job.objects.filter(pk__in=ids).values_list(*columns)
        )
    }


def note_outcomes(row: Schedule, jobs: Mapping[int | None, LastJob]) -> bool:
    """Copy how its jobs stand to the row, unsaved. Returns whether all of them have ended."""
    job_ids, row.open_job_id = _job_ids(row), None
    for job_id in job_ids:
        if (job := jobs.get(job_id)) is None:
            row.outcome, row.error = "deleted", ""
        elif job.state in ENDED:
            row.outcome, row.error = job.state, "" if job.state == "done" else job.error
        else:
            row.open_job_id = row.open_job_id or job_id
    return row.open_job_id is None


def let_go_of(job_ids: Collection[int]) -> None:
    """Keep the outcomes of schedules' last jobs that are about to be pruned, in a transaction."""
    for ids in chunks(job_ids):
        owners = Schedule.objects.filter(last_job_id__in=ids)
        # Locked by id, since MySQL may answer the other condition with a scan that waits for all.
        if not (pks := list(owners.values_list("pk", flat=True))):
            continue
        locked = lock(Schedule.objects.filter(pk__in=pks), wait=True).values()
        rows = [row for row in locked if row.last_job_id in job_ids]
        jobs = last_jobs(rows)
        for row in rows:
            note_outcomes(row, jobs)
            row.last_job_id = None
        save_progress(rows)


def by_name(rows: Iterable[Any]) -> dict[str, Schedule]:
    """The rows, with their moments in UTC whatever USE_TZ says."""
    found = {row.name: row for row in rows}
    for row in found.values():
        for name in ("next_run_at", "last_due_at", "last_run_at"):
            setattr(row, name, (moment := getattr(row, name)) and to_utc(moment))
    return found


def _job_ids(row: Schedule) -> list[int]:
    return [job_id for job_id in (row.open_job_id, row.last_job_id) if job_id]


def _per_row(rows: list[Schedule], name: str) -> RawSQL | None:
    """Each row's own value of an integer column. Django's `Case` is slow to build for hundreds."""
    cases = [f"WHEN {row.pk:d} THEN {value:d}" for row in rows if (value := getattr(row, name))]
    return RawSQL(f"CASE id {' '.join(cases)} END", []) if cases else None
