"""Bounds are measured from what a job has noted, so that a slow start-up does not count."""

import time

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
