"""Failed jobs, grouped by name, cause and pattern of message.

A job gets its `failure_hash` as it fails, so the groups are counted from an index alone.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django_jobs.db import clock
from django_jobs.db.connection import chunks, current, fetch
from django_jobs.db.dialects import dialect
from django_jobs.housekeeping import failure_hashes
from django_jobs.models import Job
from django_jobs.monitoring.counting import Count
from django_jobs.monitoring.status import CAP
from django_jobs.store import rows


@dataclass(frozen=True)
class FailureGroup:
    failure_hash: int
    name: str
    cause: str
    count: Count
    first_at: datetime
    last_at: datetime
    last_id: int
    last_error: str


def failures(limit: int = 100, patience: float = 0.05) -> list[FailureGroup]:
    """The groups of failed jobs, the one with the latest failure first.

    Jobs without a hash get one first, for `patience` seconds. If any are left, no count is exact.
    """
    exact = not failure_hashes.fill_in(patience, CAP)
    groups = _count(min(limit, 2**31))
    at = dialect().moment("COALESCE(finished_at, enqueued_at)")
    ids = {job_id for group in groups for job_id in group[2:4]}
    jobs = {
        row[0]: row[1:]
        for chunk in chunks(ids)
        for row in rows.select(f"id, name, cause, last_error, {at}", chunk)
    }
    found = []
    for number, size, first_id, last_id, first, last in groups:
        if first_id in jobs and last_id in jobs:
            name, cause, error, last_job_at = jobs[last_id]
            moments = clock.read(first or jobs[first_id][3]), clock.read(last or last_job_at)
            count = Count.of(size, exact=exact)
            found.append(FailureGroup(number, name, cause, count, *moments, last_id, error))
    return sorted(found, key=lambda group: (group.last_at, group.last_id), reverse=True)


def _count(limit: int) -> list[Any]:
    """Each group's hash, size, lowest and highest id, and if the index has them, its times."""
    sql, table = dialect(), Job._meta.db_table
    if not current().features.supports_partial_indexes:
        return fetch(f"""
            SELECT failure_hash, COUNT(*), MIN(id), MAX(id), NULL, NULL FROM {table}
            WHERE failure_hash IS NOT NULL GROUP BY 1 ORDER BY 4 DESC LIMIT {limit}""")
    return fetch(f"""
        SELECT failure_hash, COUNT(*), MIN(id), MAX(id),
            {sql.moment("MIN(finished_at)")}, {sql.moment("MAX(finished_at)")}
        FROM {sql.by_index("djobs_failure")}
        WHERE state = 'failed' AND failure_hash IS NOT NULL
        GROUP BY 1 ORDER BY 6 DESC, 4 DESC LIMIT {limit}""")
