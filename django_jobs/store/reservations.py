"""Prefetching jobs with one attempt, without their failing when the worker dies.

Such a job must never start twice, so once its worker is lost it fails unless the table proves that
it had not started. A reservation is a claim that gives this proof: under it, a job may only start
after a mark that names it has been committed. A child marks a few milliseconds of jobs at a time,
or one longer job, just before it runs them. That takes far less than to claim so few.

Every job of a reservation needs its mark, whatever its attempts. So the proof does not depend on a
job's options, which may differ in the worker that rescues it.

A claim with a negative number is a reservation. A mark is one small row for a whole set, since
PostgreSQL would copy each job's row, payload and all, to change it. Marks lock their jobs and are
fenced like outcomes, so a worker that was given up for dead can start no more jobs.
"""

import secrets
from collections.abc import Iterator, Sequence

from django.db import OperationalError
from django.db.models import QuerySet

from django_jobs.db import repeated
from django_jobs.db.base import commas
from django_jobs.db.connection import JOBS, current
from django_jobs.db.dialects import dialect
from django_jobs.db.errors import is_lock_error
from django_jobs.db.postgresql import IMPATIENT
from django_jobs.models import Job, StartMark
from django_jobs.store.outcomes import UNSTARTED, Kind, Report

_MARK = f"""INSERT INTO {StartMark._meta.db_table} (claim, job_ids)
    SELECT claim, string_agg(id::text, ',') FROM (
        SELECT id, claim FROM {JOBS} WHERE id = ANY((SELECT %s::bigint[])::bigint[])
        AND claim = %s AND stop_request = 0 AND {IMPATIENT} FOR SHARE
    ) AS held GROUP BY claim RETURNING job_ids"""


def are_supported() -> bool:
    """Only where a mark is one statement that waits for no lock."""
    return dialect().writes_alone


def new_reservation() -> int:
    return -1 - secrets.randbits(62)


def is_reservation(claim: int) -> bool:
    return claim < 0


def mark(ids: Sequence[int], claim: int) -> set[int]:
    """Commit that these jobs may start, and return the ids of those for which that worked."""
    db = current()
    db.ensure_connection()
    try:
        marks = repeated.fetch(_MARK, [f"{{{commas(ids)}}}", claim])
        return {job_id for (job_ids,) in marks for job_id in _split(job_ids)}
    except OperationalError as error:
        if not is_lock_error(error):
            raise
        return set()
    finally:
        if db.connection and not db.get_autocommit():
            db.commit()


def put_back_unmarked(reports: Sequence[Report]) -> Sequence[Report]:
    """These reports, but a lost worker's jobs that cannot have started are put back.

    Lock the jobs first, so that no further mark can come.
    """
    lost = {
        (report.claim, report.id)
        for report in reports
        if report.outcome.kind is Kind.LOST and is_reservation(report.claim)
    }
    if not lost:
        return reports
    marks = StartMark.objects.filter(claim__in={claim for claim, _ in lost})
    unmarked = lost - {(mark.claim, job_id) for mark in marks for job_id in _split(mark.job_ids)}
    return [r._replace(outcome=UNSTARTED) if (r.claim, r.id) in unmarked else r for r in reports]


def spent_marks() -> QuerySet[StartMark]:
    """The marks whose claim no job has any more. No job ever gets that claim again."""
    reserved = Job.objects.filter(state="running", claim__lt=0)
    return StartMark.objects.exclude(claim__in=reserved.values("claim"))


def _split(job_ids: str) -> Iterator[int]:
    return map(int, job_ids.split(","))
