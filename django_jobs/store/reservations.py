"""Prefetching jobs with one attempt, without their failing when the worker dies.

Such a job must never start twice, so once its worker is lost it fails unless the table proves that
it had not started. A reservation is a claim that gives this proof: under it, a job may only start
after a mark on its row has been committed. A child marks a few milliseconds of jobs at a time, just
before it runs them, which takes far less than to claim so few.

Every job of a reservation needs its mark, whatever its attempts. So the proof does not depend on a
job's options, which may differ in the worker that rescues it.

A claim with a negative number is a reservation, and the mark is that number in `Job.marked_claim`.
Marks are fenced like outcomes, so a worker that was given up for dead can start no more jobs.
"""

from __future__ import annotations

import secrets
from collections.abc import Sequence

from django.db import OperationalError

from django_jobs.db import repeated
from django_jobs.db.base import commas
from django_jobs.db.connection import JOBS, current
from django_jobs.db.dialects import dialect
from django_jobs.db.errors import is_lock_error
from django_jobs.db.postgresql import IMPATIENT
from django_jobs.store.outcomes import UNSTARTED, Kind, Report
from django_jobs.store.rows import Row

_MARK = f"""UPDATE {JOBS} SET marked_claim = claim
    WHERE id = ANY((SELECT %s::bigint[])::bigint[]) AND claim = %s AND stop_request = 0
    AND {IMPATIENT} RETURNING id"""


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
        return {job_id for (job_id,) in repeated.fetch(_MARK, [f"{{{commas(ids)}}}", claim])}
    except OperationalError as error:
        if not is_lock_error(error):
            raise
        return set()
    finally:
        if db.connection and not db.get_autocommit():
            db.commit()


def put_back_if_unmarked(report: Report, row: Row) -> Report:
    """For a lost worker's job that cannot have started, a report that puts it back."""
    is_unmarked = is_reservation(report.claim) and row.marked_claim != report.claim
    if report.outcome.kind is Kind.LOST and is_unmarked:
        return report._replace(outcome=UNSTARTED)
    return report
