"""Schedules' rows. Whoever holds a row's lock decides its due time, so no leader is needed."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from django_jobs.db.connection import current
from django_jobs.models import Job, Schedule
from django_jobs.models.fields import to_utc
from django_jobs.models.job import ENDED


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
    jobs = Job.objects.filter(pk__in={job_id for row in rows for job_id in _job_ids(row)})
    found = jobs.values_list("id", "state", "last_error", "attempts", "run_after", "started_at")
    return {
        job_id: LastJob(state, error, attempts, to_utc(due), started and to_utc(started))
        for job_id, state, error, attempts, due, started in found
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
    """Keep the outcomes of schedules' last jobs that are about to be pruned."""
    for row in Schedule.objects.filter(last_job_id__in=job_ids):
        note_outcomes(row, last_jobs([row]))
        Schedule.objects.filter(pk=row.pk, last_job_id=row.last_job_id).update(
            last_job_id=None, open_job_id=row.open_job_id, outcome=row.outcome, error=row.error
        )


def _job_ids(row: Schedule) -> list[int]:
    return [job_id for job_id in (row.open_job_id, row.last_job_id) if job_id]


def _by_name(rows: Iterable[Any]) -> dict[str, Schedule]:
    found = {row.name: row for row in rows}
    for row in found.values():
        for name in ("next_run_at", "last_due_at", "last_run_at"):
            setattr(row, name, (moment := getattr(row, name)) and to_utc(moment))
    return found
