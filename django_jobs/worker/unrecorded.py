"""Bounding the memory that outcomes take in the supervisor until they are recorded."""

import threading
from collections.abc import Callable, Sequence

from django_jobs.store.outcomes import Outcome, Report

# No job starts while the results and tracebacks that wait have more characters than this.
MAX_SIZE = 16 * 2**20


class Unrecorded:
    def __init__(self, on_change: Callable[[bool], None]) -> None:
        """`on_change` is told whenever `is_full` changes. It must not wait."""
        self.size, self._on_change = 0, on_change
        # The threads that read the children's pipes take only this lock.
        self._lock = threading.Lock()

    @property
    def is_full(self) -> bool:
        return self.size > MAX_SIZE

    def add(self, outcome: Outcome) -> None:
        self._grow(_size(outcome))

    def remove(self, taken: Sequence[Report], left: Sequence[Report]) -> None:
        """All that were `taken` are recorded, except those `left`."""
        if self.size:
            self._grow(sum(map(size_of, left)) - sum(map(size_of, taken)))

    def _grow(self, size: int) -> None:
        with self._lock:
            was_full = self.is_full
            self.size = max(self.size + size, 0)
            if self.is_full != was_full:
                self._on_change(self.is_full)


def size_of(report: Report) -> int:
    return _size(report.outcome)


def _size(outcome: Outcome) -> int:
    return len(outcome.result_json or outcome.traceback)
