"""Marking the starts of reserved jobs from a job thread. See `store/reservations.py`."""

from collections.abc import Sequence
from time import monotonic_ns

from django_jobs.worker.child.connections import Connections
from django_jobs.worker.child.job import ChildJob


class StartMarks:
    def __init__(self, databases: Connections) -> None:
        self._databases = databases
        self._start_set: Sequence[int] = ()
        self._marked: set[int] = set()

    def allow(self, job: ChildJob) -> bool:
        """Whether the job may start. The first of a set to ask has the whole set marked."""
        if job.start_set is not self._start_set:
            is_in_time = monotonic_ns() < job.start_by
            self._marked = self._databases.mark(job.start_set, job.claim) if is_in_time else set()
            self._start_set = job.start_set
        return job.id in self._marked
