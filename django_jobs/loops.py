"""The background thread that workers and schedulers are made of."""

from __future__ import annotations

import logging
import threading
import time

from django.db import Error, connections, reset_queries

from django_jobs.store import connection
from django_jobs.text import one_line

logger = logging.getLogger("django_jobs")


class Loop(threading.Thread):
    """Calls `step()` until it is stopped, on a connection of its own, whatever `step()` raises."""

    def __init__(self, name: str) -> None:
        super().__init__(name=name, daemon=True)
        self.bell = threading.Event()
        self.stopping = False
        self._complaint = ("", 0.0)

    def step(self) -> float:
        """Do what is due, and return the most seconds to wait. The bell cuts the wait short."""
        raise NotImplementedError

    def stop(self) -> None:
        self.stopping = True
        self.bell.set()

    def run(self) -> None:
        connection.dedicate()
        try:
            while not self.stopping:
                self.bell.clear()
                try:
                    pause = self.step()
                except Exception as error:
                    time.sleep(self._recover(error))
                else:
                    reset_queries()
                    if pause > 0 and not self.stopping:
                        self.bell.wait(pause)
        finally:
            connections.close_all()

    def _recover(self, error: Exception) -> float:
        was_connected = connection.current().connection is not None
        for db in connections.all(initialized_only=True):
            connection.drop_if_broken(db)
        if was_connected and connection.current().connection is None:
            # One dropped connection is no news. If the server is away, the next step says so.
            return 0.02
        message, now = one_line(str(error), 300), time.monotonic()
        if message != self._complaint[0] or now - self._complaint[1] > 60:
            self._complaint = (message, now)
            if isinstance(error, Error):
                logger.warning("The %s will keep trying the database: %s", self.name, message)
            else:
                logger.error("The %s met an error, and goes on.", self.name, exc_info=error)
        return 0.25 if isinstance(error, Error) else 1
