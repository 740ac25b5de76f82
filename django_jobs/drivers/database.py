"""The database driver: NOTIFY on PostgreSQL, and polling behind it and everywhere else."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress

from django.db import Error

from django_jobs.drivers.base import POLL, Driver, Listener, ListeningThread
from django_jobs.store import notify


class NotifyListener(ListeningThread):
    # Behind PgBouncer in transaction mode, LISTEN succeeds and nothing ever arrives.
    patience = POLL

    def step(self) -> float:
        for queue_names in notify.listen(timeout=0.5):
            if self.stopping:
                break
            if any(map(self.serves, queue_names)):
                self.ring()
        return 0


class DatabaseDriver(Driver):
    def tell(self, queue_name: str, count: int) -> None:
        if self.may_ring(queue_name) and notify.is_supported():
            with suppress(Error):
                notify.send(queue_name)

    def listener(self, queue_names: Sequence[str], ring: Callable[[], None]) -> Listener:
        return (NotifyListener if notify.is_supported() else Listener)(queue_names, ring)
