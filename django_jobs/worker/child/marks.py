"""Marking the starts of reserved jobs from a job thread. See `store/reservations.py`."""

from __future__ import annotations

from time import monotonic_ns

from django_jobs.worker.child.connections import Connections

# The ids of the jobs whose starts are marked together.
StartSet = list[int]


class StartMarks:
    def __init__(self, databases: Connections) -> None:
        self._databases = databases
        self._start_set: StartSet = []
        self._marked: set[int] = set()

    def allow(self, job_id: int, start_set: StartSet, claim: int, start_by: int) -> bool:
        """Whether the job may start. The first of a set to ask has the whole set marked."""
        if start_set is not self._start_set:
            is_in_time = monotonic_ns() < start_by
            self._marked = self._databases.mark(start_set, claim) if is_in_time else set()
            self._start_set = start_set
        return job_id in self._marked
