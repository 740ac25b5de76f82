from datetime import timedelta

from django_jobs.db import clock
from django_jobs.models import Job

DAY = 86400


def ended(count=1, *, ago=8 * DAY, apart=0.0, state="done", wait=0.0, run=0.0, **columns):
    """Store jobs that ended this many seconds ago."""
    last = clock.after(-ago)
    ends = (last - timedelta(seconds=apart * number) for number in range(count))
    return Job.objects.bulk_create(
        Job(
            **{"name": "report"} | columns,
            state=state,
            enqueued_at=end - timedelta(seconds=wait + run),
            run_after=end - timedelta(seconds=wait + run),
            started_at=end - timedelta(seconds=run),
            finished_at=end,
        )
        for end in ends
    )
