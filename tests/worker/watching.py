"""Bounds are measured from what a job has noted, so that a slow start-up does not count."""

import time
from datetime import timedelta

from django.utils import timezone

from django_jobs.db import clock
from django_jobs.models import Job, Worker
from django_jobs.store import claims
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


def claimed_by_the_dead(new_claim=claims.new_claim):
    """Give the queued jobs to a worker that has long been silent, and return its claim."""
    long_ago = clock.after(-60)
    dead = Worker.objects.create(name="gone:1", started_at=long_ago, heartbeat_at=long_ago)
    cursor, claim = claims.QueueCursor(), new_claim()
    cursor.poll()
    cursor.claim(10, claim, dead.pk)
    return claim
