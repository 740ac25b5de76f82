"""The background thread that workers and schedulers are made of."""

from __future__ import annotations

import logging
import threading
import time
from contextlib import suppress

from django.db import Error, connections, reset_queries

from django_jobs.db import connection
from django_jobs.utils.text import one_line

logger = logging.getLogger("django_jobs")


class Service(threading.Thread):
    """Calls `step()` until it is stopped, on a connection of its own, whatever `step()` raises."""

    # Connections are scarce on small database plans, so a loop that mostly waits gives its up.
    keeps_connection = True

    def __init__(self, name: str) -> None:
        super().__init__(name=name, daemon=True)
        self.wakeup = threading.Event()
        self.stopping = False
        self._complaint = ("", 0.0)
        self._failures = 0

    def step(self) -> float:
        """Do what is due, and return the most seconds to wait. The bell cuts the wait short."""
        raise NotImplementedError

    def stop(self) -> None:
        self.stopping = True
        self.wakeup.set()

    def run(self) -> None:
        connection.dedicate()
        try:
            while not self.stopping:
                self.wakeup.clear()
                try:
                    pause = self.step()
                except BaseException as error:
                    time.sleep(self._recover(error))
                else:
                    self._failures = 0
                    reset_queries()
                    if pause > 1 and not self.keeps_connection:
                        connections.close_all()
                    if pause > 0 and not self.stopping:
                        self.wakeup.wait(pause)
        finally:
            connections.close_all()

    def _recover(self, error: BaseException) -> float:
        self._failures += 1
        db = connection.current()
        was_dropped = db.connection is not None and connection.drop_if_broken(db)
        # Even one that answers may lead to a server that a failover has made read-only.
        with suppress(Error):
            connections.close_all()
        if was_dropped and self._failures == 1:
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
