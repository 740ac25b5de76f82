"""Counting the signals that stop a worker: gracefully at the first, and at once at the second."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

# SIGBREAK is how a program on Windows asks another to stop.
STOP_SIGNALS = [
    getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGBREAK") if hasattr(signal, name)
]
# A signal to a whole group comes twice within this time, if a wrapper like `timeout` passes it on.
ECHO = 0.05


class Signals:
    def __init__(self) -> None:
        # How many the process that started this one has had, after a restart.
        self.relayed = 0
        self._own = 0
        self._last_at = float("-inf")

    @property
    def count(self) -> int:
        # A process manager may signal both processes, and that is one request.
        return max(self._own, self.relayed)

    @property
    def may_echo(self) -> bool:
        return time.monotonic() - self._last_at < ECHO

    @contextmanager
    def caught(self) -> Iterator[None]:
        usual = {number: signal.signal(number, self._count) for number in STOP_SIGNALS}
        try:
            yield
        finally:
            for number, handler in usual.items():
                signal.signal(number, handler)

    def _count(self, *_: object) -> None:
        if not self.may_echo:
            self._own += 1
            self._last_at = time.monotonic()
