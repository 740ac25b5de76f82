"""What every driver provides."""

import time
from collections.abc import Callable, Sequence

from django_jobs.engine.service import Service

# A process sends a notification for a queue at most this often. A worker that gets one polls at
# once and again after this time, which finds the jobs that had no notification of their own.
COALESCE = 0.005
# How often a worker polls when notifications may get lost.
POLL = 0.5


class Listener:
    """Tells one worker when to poll. This base class never does, so the worker polls often."""

    # The most seconds that an idle worker may go without polling the job table.
    patience: float = 0.1

    def __init__(self, queue_names: Sequence[str], wake: Callable[[], None]) -> None:
        self.queue_names, self.wake = queue_names, wake

    @property
    def is_drained(self) -> bool:
        """Whether the broker holds nothing more that a worker should take in before it exits."""
        return True

    def start(self) -> None:
        pass

    def stop(self) -> None:
        pass

    def receive(self, timeout: float) -> bool:
        """Wait for notifications on the caller's database connection. False if none come there."""
        return False

    def claimed(self, queue_name: str, count: int) -> None:
        """The worker has taken jobs."""

    def serves(self, queue_name: str) -> bool:
        return not self.queue_names or queue_name in self.queue_names


class ListeningThread(Service, Listener):
    def __init__(self, queue_names: Sequence[str], wake: Callable[[], None]) -> None:
        Service.__init__(self, "listener")
        Listener.__init__(self, queue_names, wake)


class Driver:
    def __init__(self) -> None:
        self._quiet_until: dict[str, float] = {}

    def notify(self, queue_name: str, count: int) -> None:
        """After a commit: `count` jobs became queued, or with 0, a job there needs promoting."""

    def listener(self, queue_names: Sequence[str], wake: Callable[[], None]) -> Listener:
        return Listener(queue_names, wake)

    def close(self) -> None:
        """The process is exiting, or its settings have changed."""

    def may_notify(self, queue_name: str, then_quiet_for: float = COALESCE) -> bool:
        now = time.monotonic()
        if now < self._quiet_until.get(queue_name, 0):
            return False
        self._quiet_until[queue_name] = now + then_quiet_for
        return True
