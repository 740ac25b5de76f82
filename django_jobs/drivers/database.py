"""The database driver: NOTIFY on PostgreSQL, and polling behind it and everywhere else."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from django.db import Error

from django_jobs.db import notify as postgresql
from django_jobs.drivers.base import COALESCE, POLL, Driver, Listener

# A NOTIFY takes a round trip of its own, so a process that enqueues in a loop sends only a few. It
# adds this mark to the queue's name, in which it cannot occur. A worker that sees the mark polls
# WAKEUPS times, COALESCE apart, to find the jobs that got no notification.
IN_A_LOOP = "+"
WAKEUPS = 10
# Seconds for which the listener leaves the GIL to the claimer that it has woken. This takes 0.1 ms
# off the benchmark's start delay.
HEAD_START = 0.0005


class NotifyListener(Listener):
    def __init__(self, queue_names: Sequence[str], wake: Callable[[], None]) -> None:
        super().__init__(queue_names, wake)
        self._subscription = postgresql.Subscription()

    def receive(self, timeout: float) -> bool:
        payloads = self._subscription.receive(timeout)
        self.patience = Listener.patience if payloads is None else POLL
        if ours := [each for each in payloads or () if self.serves(each.removesuffix(IN_A_LOOP))]:
            self.wake()
            time.sleep(HEAD_START)
            for _ in range(WAKEUPS - 1 if IN_A_LOOP in "".join(ours) else 0):
                time.sleep(COALESCE)
                self.wake()
        return payloads is not None


class DatabaseDriver(Driver):
    def __init__(self) -> None:
        super().__init__()
        self._notified_at: dict[str, float] = {}
        self._notify_took = 0.0

    def notify(self, queue_name: str, count: int) -> None:
        now = time.monotonic()
        # With a distant database, even a tight loop of enqueues is slow.
        is_loop = now - self._notified_at.get(queue_name, 0) < max(
            COALESCE / 2, 3 * self._notify_took
        )
        quiet_for = WAKEUPS * COALESCE if is_loop else COALESCE
        if self.may_notify(queue_name, quiet_for) and postgresql.is_supported():
            with suppress(Error):
                postgresql.send(queue_name + IN_A_LOOP if is_loop else queue_name)
            self._notify_took = time.monotonic() - now
        self._notified_at[queue_name] = time.monotonic()

    def listener(self, queue_names: Sequence[str], wake: Callable[[], None]) -> Listener:
        return (NotifyListener if postgresql.is_supported() else Listener)(queue_names, wake)
