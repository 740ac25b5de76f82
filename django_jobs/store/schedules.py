"""Schedules' rows. Whoever holds a row's lock decides its due time, so no leader is needed."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Any, NamedTuple

from django_jobs.models import Job, Schedule
from django_jobs.models.fields import to_utc
from django_jobs.models.job import ENDED
from django_jobs.store.connection import current


class LastJob(NamedTuple):
    state: str
    error: str
    attempts: int
    run_after: datetime
    started_at: datetime | None


def read(names: Collection[str]) -> dict[str, Schedule]:
    return _by_name(Schedule.objects.filter(name__in=names))


def lock(ids: Collection[int], wait: bool) -> dict[str, Schedule]:
    skip = not wait and current().features.has_select_for_update_skip_locked
    rows = Schedule.objects.filter(pk__in=ids).order_by("pk")
    return _by_name(rows.select_for_update(skip_locked=skip))


def create(rows: Iterable[Schedule]) -> None:
    Schedule.objects.bulk_create(sorted(rows, key=str), ignore_conflicts=True)


def last_jobs(rows: Iterable[Schedule]) -> dict[int | None, LastJob]:
    jobs = Job.objects.filter(pk__in=[row.last_job_id for row in rows if row.last_job_id])
    found = jobs.values_list("id", "state", "last_error", "attempts", "run_after", "started_at")
    return {
        job_id: LastJob(state, error, attempts, to_utc(due), started and to_utc(started))
        for job_id, state, error, attempts, due, started in found
    }


def note_outcome(row: Schedule, job: LastJob | None) -> bool:
    """Copy how the last job ended to the row, unsaved. Returns False if it has not ended."""
    if job is None and row.last_job_id:
        row.outcome, row.error = "deleted", ""
    elif job and job.state in ENDED:
        row.outcome, row.error = job.state, "" if job.state == "done" else job.error
    return job is None or job.state in ENDED


def let_go_of(job_ids: Collection[int]) -> None:
    """Keep the outcomes of schedules' last jobs that are about to be pruned."""
    rows = list(Schedule.objects.filter(last_job_id__in=job_ids))
    jobs = last_jobs(rows)
    for row in rows:
        note_outcome(row, jobs.get(row.last_job_id))
        same = Schedule.objects.filter(pk=row.pk, last_job_id=row.last_job_id)
        same.update(last_job_id=None, outcome=row.outcome, error=row.error)


def _by_name(rows: Iterable[Any]) -> dict[str, Schedule]:
    found = {row.name: row for row in rows}
    for row in found.values():
        for name in ("next_run_at", "last_due_at", "last_run_at", "last_skipped_at"):
            setattr(row, name, (moment := getattr(row, name)) and to_utc(moment))
    return found
