"""What a job pays when its process or its whole worker dies.

A process that dies with one job in it was killed by that job. When a whole worker dies, nobody can
tell which of its jobs was the cause, or even which had started. So suspicion is narrowed down, with
the count in `Job.crashes`:

- After one death a job is no longer prefetched, so the next one finds it running or not at all.
- After two it is a suspect. A worker runs one suspect at a time.
- Only a suspect whose worker dies with no other suspect in it can fail for that death.
"""

from collections.abc import Iterable

from django_jobs.api import registry
from django_jobs.api.options import Options
from django_jobs.db.connection import short_transaction
from django_jobs.store import rows
from django_jobs.store.claims import ClaimedJob
from django_jobs.store.outcomes import Kind
from django_jobs.store.rows import Row

SUSPECT_FROM = 2
# A job that may have started is charged, so that its next run can tell that it may be a repeat.
# That stops when it would leave the job fewer attempts than this.
SPARE_ATTEMPTS = 3
# `Job.crashes` is a small integer column, so the count stops here.
_MOST = 1000

DEATHS = frozenset({Kind.CRASH, Kind.LOST, Kind.CULPRIT})


def judge(row: Row, kind: Kind, options: Options) -> tuple[Kind, float]:
    """Count the death. Returns what to treat the attempt as, and the delay before the next."""
    row.crashes = min(row.crashes + 1, _MOST)
    if kind is Kind.CRASH:
        row.solo = True
        return Kind.CRASH, options.delay_after(row.crashes - 1) if row.crashes > 1 else 0
    # The wait for a dead worker's heartbeat has been backoff enough.
    if kind is Kind.CULPRIT or options.max_attempts == 1:
        return Kind.CRASH, 0
    if options.expires and not (row.starts or row.was_started):
        # As far as anyone knows it was still waiting, so it can still expire.
        row.attempts -= 1
        return Kind.UNSTARTED, 0
    can_spare = options.max_attempts - row.attempts >= SPARE_ATTEMPTS
    return Kind.CRASH if can_spare else Kind.INTERRUPTED, 0


def note_started(running: Iterable[ClaimedJob]) -> None:
    """Mark the jobs that could expire, so that a worker's death cannot pass them off as waiting."""
    if ids := [job.id for job in running if registry.options_of(job.name).expires]:
        with short_transaction():
            locked = [row for row in rows.lock(ids, wait=False) if row.state == "running"]
            for row in locked:
                row.was_started = True
            rows.save(locked, "was_started")
