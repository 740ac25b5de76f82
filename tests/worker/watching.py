"""Bounds are measured from what a job has noted, so that a slow start-up does not count."""

import time
from datetime import timedelta

from django.utils import timezone

from django_jobs.models import Job, Worker
from tests.apps.worker.stage import notes
from tests.support import wait_for

ODD = {"INSTALLED_APPS": ["tests.worker.oddities"]}
# Starting a process can take this long when other tests fill every core.
SLOW = 90


def started(row, times=1):
    """Wait for the job to start this often, and return the note of that start."""
    wait_for(lambda: len(notes("start", row)) >= times, SLOW, f"{row} did not start")
    return notes("start", row)[times - 1]


def fresh(row):
    row.refresh_from_db()
    return row


def reaches(state, *rows):
    for row in rows:
        wait_for(lambda row=row: fresh(row).state == state, SLOW, f"{row} is not {state}")
    return rows[0]


def since(moment):
    return time.monotonic() - moment


def let_pass(seconds, moment):
    """For the few tests that show that nothing happens in a period."""
    time.sleep(max(seconds - since(moment), 0))


def worker_is(state):
    """Wait for a worker to publish this state, and return its row."""
    return wait_for(Worker.objects.filter(state=state).first, SLOW, f"No worker is {state}")


def all_end():
    wait_for(lambda: not Job.objects.filter(finished_at=None).exists(), SLOW, "Jobs are left")


def enqueue_as(name, age=timedelta(0), **fields):
    then = timezone.now() - age
    return Job.objects.create(name=name, enqueued_at=then, run_after=then, **fields)
