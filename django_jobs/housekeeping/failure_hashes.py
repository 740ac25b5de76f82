"""Giving a group to the failed jobs that have none, because an earlier release failed them."""

import time

from django_jobs.db.connection import CHUNK_ROWS, current, fetch, short_transaction
from django_jobs.db.dialects import dialect
from django_jobs.housekeeping import ended
from django_jobs.models import Job
from django_jobs.models.job import CLAIM_ORDER
from django_jobs.store import rows
from django_jobs.store.failure_hash import failure_hash


def fill_in(seconds: float = ended.TURN, most_counted: int | None = None) -> bool:
    """Work for about so long, and return whether there are more such jobs.

    Where no index leads to them, a count tells whether there are any. `most_counted` bounds it.
    """
    deadline, sql = time.monotonic() + seconds, dialect()
    while ids := _unhashed(most_counted):
        with short_transaction():
            columns = "id, state, name, cause, last_error"
            found = rows.select(columns, ids, f"ORDER BY id {sql.for_update(wait=False)}")
            hashes = {pk: failure_hash(*texts) for pk, state, *texts in found if state == "failed"}
            if hashes:
                sql.update(list(hashes), {"failure_hash": list(hashes.values())})
        if time.monotonic() > deadline:
            return bool(_unhashed(most_counted))
    return False


def _unhashed(most_counted: int | None) -> list[int]:
    sql = dialect()
    if current().features.supports_partial_indexes:
        source, order = sql.by_index("djobs_failure"), "failure_hash, finished_at, id"
    else:
        failed, hashed = Job.objects.filter(state="failed"), Job.objects.filter(failure_hash__gt=0)
        if failed.values("pk")[:most_counted].count() <= hashed.values("pk")[:most_counted].count():
            return []
        source, order = sql.by_state, ", ".join(CLAIM_ORDER)
    found = fetch(f"""
        SELECT id FROM {source} WHERE state = 'failed' AND failure_hash IS NULL
        ORDER BY {order} {sql.limit(CHUNK_ROWS)}""")
    return [job_id for (job_id,) in found]
