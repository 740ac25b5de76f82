"""Talking to a broker from a thread of its own, so that no caller waits for one that is away."""

import encodings.idna  # noqa: F401  # Or the first connection imports it, outside `setting_up`.
import logging
import os
import threading
import time
from collections.abc import Callable

logger = logging.getLogger("django_jobs")

RETRY_AFTER = 1
# The most messages kept for a queue that is failing. Most of their jobs will have run by the time
# that it works again.
MOST_UNSENT = 1000
_complained: dict[str, float] = {}

# A process that forks while our thread imports a broker's library could never import it itself.
setting_up = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=setting_up.acquire,
        after_in_parent=setting_up.release,
        after_in_child=setting_up.release,
    )


class BrokerError(Exception):
    """A broker cannot be used. Its text is safe to log, which the library's own may not be."""

    def __init__(self, message: str, retry_after: float = RETRY_AFTER) -> None:
        super().__init__(message)
        self.retry_after = retry_after


def complain(error: BrokerError) -> None:
    """Log the error, at most once a minute."""
    message, now = str(error), time.monotonic()
    if now >= _complained.get(message, now):
        _complained[message] = now + 60
        logger.warning("%s Workers find their jobs in the database meanwhile.", message)


class Sender:
    """Holds a count for each queue until it is sent, so an outage costs no memory."""

    def __init__(self, send: Callable[[str, int], int]) -> None:
        """`send` takes a queue and its count, and returns how much of the count is left."""
        self._send = send
        self._changed = threading.Condition()
        self._waiting: dict[str, int] = {}
        self._retry_at: dict[str, float] = {}
        self._sending: str | None = None
        self._thread: threading.Thread | None = None
        self._is_stuck = self._is_closed = False

    @property
    def is_settled(self) -> bool:
        """Whether all is sent, except to queues that are failing."""
        with self._changed:
            return not {*self._waiting, self._sending} - {*self._retry_at, None}

    def put(self, queue_name: str, count: int) -> None:
        with self._changed:
            count += self._waiting.get(queue_name, 0)
            is_failing = queue_name in self._retry_at
            self._waiting[queue_name] = min(count, MOST_UNSENT) if is_failing else count
            self._changed.notify_all()
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="sender", daemon=True)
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
            retry_at = None
            try:
                count = self._send(queue_name, count)
            except BrokerError as error:
                complain(error)
                retry_at = time.monotonic() + error.retry_after
            with self._changed:
                if retry_at or count:
                    self.put(queue_name, count)
                if retry_at:
                    self._retry_at[queue_name] = retry_at
                else:
                    self._retry_at.pop(queue_name, None)
                self._sending, self._is_stuck = None, False
                self._changed.notify_all()

    def _take(self) -> tuple[str, int] | None:
        with self._changed:
            while not self._is_closed:
                for queue_name in self._waiting:
                    if self._retry_at.get(queue_name, 0) <= time.monotonic():
                        self._sending = queue_name
                        return queue_name, self._waiting.pop(queue_name)
                self._changed.wait(RETRY_AFTER / 4 if self._waiting else None)
        return None
