"""Talking to a broker from a thread of its own, so that no caller waits for one that is away."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable

logger = logging.getLogger("django_jobs")

RETRY_AFTER = 1
_complained: dict[str, float] = {}


class BrokerError(Exception):
    """A broker cannot be used. Its text is safe to log, which the library's own may not be."""


def complain(error: BrokerError) -> None:
    message, now = str(error), time.monotonic()
    if now >= _complained.get(message, now):
        _complained[message] = now + 60
        logger.warning("%s Workers find their jobs in the database meanwhile.", message)


class Outbox:
    """Holds a count for each queue until it is sent, so an outage costs no memory."""

    def __init__(self, send: Callable[[str, int], int]) -> None:
        """`send` takes a queue and its count, and returns how much of the count is left."""
        self._send = send
        self._changed = threading.Condition()
        self._waiting: dict[str, int] = {}
        self._failed_at: dict[str, float] = {}
        self._sending: str | None = None
        self._thread: threading.Thread | None = None
        self._is_stuck = self._is_closed = False

    @property
    def is_settled(self) -> bool:
        """Whether all is sent, except to queues that are failing."""
        with self._changed:
            return not {*self._waiting, self._sending} - {*self._failed_at, None}

    def put(self, queue_name: str, count: int) -> None:
        with self._changed:
            self._waiting[queue_name] = self._waiting.get(queue_name, 0) + count
            self._changed.notify_all()
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="outbox", daemon=True)
                self._thread.start()

    def flush(self, timeout: float) -> None:
        """Wait until it is settled. After one wait in vain, nobody waits until a send has ended."""
        with self._changed:
            if not self._is_stuck:
                self._is_stuck = not self._changed.wait_for(lambda: self.is_settled, timeout)

    def close(self, timeout: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.is_settled, timeout)
            self._is_closed = True
            self._changed.notify_all()

    def _run(self) -> None:
        while taken := self._take():
            queue_name, count = taken
            try:
                count, failed = self._send(queue_name, count), False
            except BrokerError as error:
                complain(error)
                failed = True
            with self._changed:
                self._failed_at.pop(queue_name, None)
                if failed:
                    self._failed_at[queue_name] = time.monotonic()
                if failed or count:
                    self.put(queue_name, count)
                self._sending, self._is_stuck = None, False
                self._changed.notify_all()

    def _take(self) -> tuple[str, int] | None:
        with self._changed:
            while not self._is_closed:
                long_ago = time.monotonic() - RETRY_AFTER
                for queue_name in self._waiting:
                    if self._failed_at.get(queue_name, long_ago) <= long_ago:
                        self._sending = queue_name
                        return queue_name, self._waiting.pop(queue_name)
                self._changed.wait(RETRY_AFTER / 4 if self._waiting else None)
        return None
