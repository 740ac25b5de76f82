"""The jobs that schedules enqueue: storing them, and stopping those that must not run."""

import logging
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import Max, Q

from django_jobs.api.calls import Call
from django_jobs.db import clock
from django_jobs.engine import enqueue, start_guards
from django_jobs.engine.errors import MISSING_RECORD
from django_jobs.engine.running_job import RunningJob
from django_jobs.models import Job, Schedule
from django_jobs.scheduler import declarations, storage
from django_jobs.scheduler.declarations import Declaration
from django_jobs.serialization import payload
from django_jobs.store import rows
from django_jobs.store.rows import Row
from django_jobs.utils.text import one_line

logger = logging.getLogger("django_jobs")


class Run(NamedTuple):
    declaration: Declaration
    # Locked by the caller, who saves it afterwards.
    row: Schedule
    due: datetime

    def note(self, job_id: int | None, now: datetime) -> None:
        row = self.row
        row.last_job_id, row.last_due_at, row.last_run_at, row.skipped = job_id, self.due, now, 0


def enqueue_one(run: Run) -> Job:
    job = run.declaration.call(run.due).enqueue()
    run.note(job.pk, clock.now())
    return job


def enqueue_all(runs: Sequence[Run]) -> None:
    """Enqueue runs together. One that cannot be is noted on its row, and holds up no other."""
    built: list[tuple[Run, Call]] = []
    for run in runs:
        try:
            built.append((run, enqueue.unattended(run.declaration.call(run.due))))
        except (LookupError, TypeError, ValueError) as error:
            row = run.row
            logger.exception("The schedule %s cannot enqueue its job.", row.name)
            row.last_job_id, row.outcome, row.error = None, "failed", one_line(str(error), 1000)
    if built:
        job_ids, now = _insert([call for _, call in built]), clock.now()
        for run, _ in built:
            run.note(job_ids.get(run.row.name), now)


def cancel_if_misplaced(job: RunningJob, args: list[Any]) -> list[Any]:
    """The guard that cancels a run whose schedule is meant for other environments.

    Such a run is found where a database has been copied, as from production to staging.
    """
    inactive = [name for name, each in declarations.declared.items() if not each.is_active]
    name = job.envelope.get("schedule")
    if inactive and name is None:
        # A run without the envelope's "schedule" entry is found through the schedule's row.
        owners = Schedule.objects.filter(Q(last_job_id=job.id) | Q(open_job_id=job.id))
        name = owners.filter(name__in=inactive).values_list("name", flat=True).first()
    if name in inactive:
        message = f'The schedule "{name}" is meant for other environments.'
        raise start_guards.Obsolete("Other environment", message)
    return args


def pause_orphans(failed: Sequence[Row]) -> None:
    """Pause each stored schedule whose run has just failed because a record of its is gone."""
    ids = [row.id for row in failed if row.cause == MISSING_RECORD]
    runs = [payload.decode_or_empty(text) for (text,) in rows.select("payload", ids)]
    arguments = {str(run[2]["schedule"]): run[:2] for run in runs if "schedule" in run[2]}
    if not arguments:
        return
    # A row that someone holds is left for its next run, since outcomes must not wait.
    locked = storage.lock(storage.stored().filter(name__in=list(arguments)), wait=False)
    orphans = [
        row.pk
        for name, row in locked.items()
        # It may have been set again since, with another record.
        if payload.decode_or_empty(row.payload or "")[:2] == arguments[name]
    ]
    Schedule.objects.filter(pk__in=orphans).update(paused=True, orphaned_at=clock.now())


def _insert(calls: list[Call]) -> dict[str, int]:
    """Store the runs, and return the id of each schedule's newest one.

    A bulk insert returns no ids, so they are read back. Ids ascend, and nobody else can enqueue
    for these schedules while their rows are locked.
    """
    newest_before = Job.objects.aggregate(id=Max("pk"))["id"] or 0
    enqueue.many(calls)
    added = Job.objects.filter(pk__gt=newest_before, payload__contains='"scheduled_for"')
    return {
        str(payload.decode_or_empty(text)[2].get("schedule")): job_id
        for job_id, text in added.order_by("pk").values_list("pk", "payload")
    }
