"""Keeping polls cheap on PostgreSQL while an old snapshot, such as a `pg_dump`, holds up vacuum.

The indexes then keep an entry for every job that has been queued since, and a poll has to visit the
table for each. So once full polls have become slow, most polls start at a floor: the lowest id and
the earliest moment that were still of interest at the last full one. Something can still appear
below it, such as a retried job, so full polls go on, using a twentieth of the time.

The benchmark's "keys behind a snapshot" shows the cost without this.
"""

import time
from collections.abc import Callable, Iterable
from datetime import timedelta
from math import inf
from typing import Any

from django_jobs.db import clock
from django_jobs.db.base import NEAR, Floor, NextJob
from django_jobs.db.dialects import dialect
from django_jobs.store import rows

# A full poll is slow if it takes this many seconds or more.
SLOW = 0.003
# Polls start at the floor for this many times the full one's own work, and at most a second.
REST = 20
# The floor is lowered by this time and this many ids, for jobs that are not committed yet.
MARGIN = timedelta(seconds=1)
OPEN_IDS = 100

type Poll = tuple[list[NextJob], list[Any]]

# The lowest id that this process has queued since the last full poll. If two threads race to lower
# it, a job waits for the next full poll.
_lowest_queued: float = inf


def note_queued(ids: Iterable[int]) -> None:
    """Lower the floor, so that an old job which this process admits is found at once."""
    global _lowest_queued
    _lowest_queued = min([_lowest_queued, *ids])


class Poller:
    def __init__(self) -> None:
        self.floor: Floor | None = None
        self._floor_until = 0.0
        self._was_slow = False

    def poll(self, serves: Callable[[str], bool], is_full: bool) -> Poll:
        global _lowest_queued
        began = time.monotonic()
        if self.floor and began < self._floor_until and not is_full:
            lowest = int(min(self.floor.id, _lowest_queued))
            self.floor = Floor(lowest, self.floor.moment, rows.highest_id() - lowest < NEAR)
            return dialect().poll(self.floor)
        self.floor, _lowest_queued, now = None, inf, clock.now()
        next_jobs, wakes = dialect().poll()
        took = time.monotonic() - began
        is_slow = took > SLOW
        # One slow poll is more likely a busy machine. A backlog hides the jobs behind its first.
        is_idle = not any(serves(job.queue_name) for job in next_jobs)
        if is_slow and self._was_slow and is_idle and dialect().writes_alone:
            highest_id = rows.highest_id()
            round_trip = time.monotonic() - began - took
            moment = min([now, *(clock.read(at) for at in wakes if at is not None)])
            self.floor = Floor(highest_id - OPEN_IDS, moment - MARGIN)
            self._floor_until = time.monotonic() + min(REST * (took - round_trip), 1)
        self._was_slow = is_slow
        return next_jobs, wakes
