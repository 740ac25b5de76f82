"""The database driver: NOTIFY on PostgreSQL, and polling behind it and everywhere else."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from django.db import Error

from django_jobs.db import notify
from django_jobs.drivers.base import COALESCE, POLL, Driver, Listener, ListeningThread

# A NOTIFY takes a round trip of its own. So a process that enqueues in a loop adds this mark,
# which no queue's name can end in, and which stands for so many rings, one COALESCE apart.
IN_A_LOOP = "+"
RINGS = 10


class NotifyListener(ListeningThread):
    # Behind PgBouncer in transaction mode, LISTEN succeeds and nothing ever arrives.
    patience = POLL

    def step(self) -> float:
        for notes in notify.listen(timeout=0.5):
            if self.stopping:
                break
            if ours := [note for note in notes if self.serves(note.removesuffix(IN_A_LOOP))]:
                self.ring()
                for _ in range(RINGS - 1 if IN_A_LOOP in "".join(ours) else 0):
                    time.sleep(COALESCE)
                    self.ring()
        return 0


class DatabaseDriver(Driver):
    def __init__(self) -> None:
        super().__init__()
        self._told_at: dict[str, float] = {}
        self._ring_took = 0.0

    def tell(self, queue_name: str, count: int) -> None:
        now = time.monotonic()
        # The further away the database is, the slower a loop goes round.
        is_loop = now - self._told_at.get(queue_name, 0) < max(COALESCE / 2, 3 * self._ring_took)
        quiet_for = RINGS * COALESCE if is_loop else COALESCE
        if self.may_ring(queue_name, quiet_for) and notify.is_supported():
            with suppress(Error):
                notify.send(queue_name + IN_A_LOOP if is_loop else queue_name)
            self._ring_took = time.monotonic() - now
        self._told_at[queue_name] = time.monotonic()

    def listener(self, queue_names: Sequence[str], ring: Callable[[], None]) -> Listener:
        return (NotifyListener if notify.is_supported() else Listener)(queue_names, ring)
