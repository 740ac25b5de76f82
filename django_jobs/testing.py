"""Running jobs in tests."""

from collections import Counter

from django_jobs.db import clock
from django_jobs.drivers import sync
from django_jobs.engine.inline import most_runs, run_due
from django_jobs.events import catching_up
from django_jobs.scheduler.service import advance_stored


class EndlessJobsError(RuntimeError):
    """Jobs kept making more jobs."""


def run_jobs(
    *, scheduled: bool = False, raise_errors: bool = True, max_follow_ups: int = sync.MAX_FOLLOW_UPS
) -> int:
    """Run what is due, in this thread and transaction, until nothing is. Returns how many ran.

    Stored schedules that are due enqueue their runs first.

    With `scheduled`, delays pass at once: also backoffs, sleeps and the timeouts of waits. A job's
    exception is recorded as a worker would, and then raised here unless `raise_errors` is false.
    """
    now = clock.now()
    runs: Counter[str] = Counter()
    with sync.held_back():
        catching_up.follow_changes()
        while advance_stored(now):
            pass
        most = most_runs(max_follow_ups)
        for ran in run_due(lambda queue_name: True, scheduled, timeouts=True):
            runs[ran.name] += 1
            if ran.error and raise_errors:
                raise ran.error
            if runs.total() > most:
                name, count = runs.most_common(1)[0]
                raise EndlessJobsError(
                    f"Jobs keep coming, and {name} has run {count:,} times. If it is no endless "
                    "loop, pass a higher max_follow_ups."
                )
    return runs.total()
