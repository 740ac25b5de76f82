"""The background thread that workers and schedulers are made of.

A service does its work in short steps, and sleeps between them until it is woken or its time has
come. No error ends it: it drops its connections, waits a moment and takes the next step. So a step
must be safe to repeat. `stalled_for` says for how long none has succeeded.
"""

import logging
import threading
import time
from contextlib import suppress

from django.db import Error, connections, reset_queries

from django_jobs.db import connection, sessions  # noqa: F401  # It sets up our connections.
from django_jobs.db.errors import refuses_writes
from django_jobs.db.sharing import Role
from django_jobs.engine.untraced import untraced
from django_jobs.serialization import stand_ins
from django_jobs.serialization.redactor import Redactor
from django_jobs.utils.text import one_line

logger = logging.getLogger("django_jobs")


class Service(threading.Thread):
    """Calls `step()` until it is stopped, whatever `step()` raises."""

    # Which of a supervisor's shared connections it may use.
    role = Role.PUNCTUAL
    # False for a service whose steps are rare or long. It leaves the claimer's connection alone,
    # and disconnects between steps where it has a connection of its own.
    keeps_connection = True

    def __init__(self, name: str) -> None:
        super().__init__(name=name, daemon=True)
        self.wakeup = threading.Event()
        self.stopping = False
        # What the last step raised, if it did.
        self.error: BaseException | None = None
        self._trying_since: float | None = None
        self._complaint = ("", 0.0)

    @property
    def stalled_for(self) -> float:
        """Seconds for which it has been trying to complete a step."""
        since = self._trying_since
        return 0 if since is None else time.monotonic() - since

    def step(self) -> float:
        """Do what is due, and return the most seconds to wait. `wakeup` cuts the wait short."""
        raise NotImplementedError

    def finish(self) -> None:
        """Called once after the last step."""

    def stop(self) -> None:
        self.stopping = True
        self.wakeup.set()

    @untraced()
    def run(self) -> None:
        connection.dedicate(self.role if self.keeps_connection else Role.SLOW)
        try:
            while not self.stopping:
                self.wakeup.clear()
                self._trying_since = self._trying_since or time.monotonic()
                try:
                    pause = self.step()
                    connection.release()
                except BaseException as error:
                    time.sleep(self._recover(error))
                else:
                    self.error = self._trying_since = None
                    reset_queries()
                    if pause > 1 and not self.keeps_connection:
                        connections.close_all()
                    if pause > 0 and not self.stopping:
                        self.wakeup.wait(pause)
            with suppress(Error):
                self.finish()
        finally:
            self._trying_since = None
            connections.close_all()

    def complain(self, error: BaseException) -> None:
        """Log an error that the service will go on after, but the same one only once a minute."""
        message, now = one_line(Redactor().text(str(error)), 300), time.monotonic()
        if message == self._complaint[0] and now - self._complaint[1] < 60:
            return
        self._complaint = (message, now)
        if isinstance(error, Error):
            logger.warning("The %s will keep trying the database: %s", self.name, message)
        else:
            logger.error("The %s met an error, and goes on.", self.name, exc_info=for_log(error))

    def _recover(self, error: BaseException) -> float:
        """Start afresh with the database, and return how long to wait first."""
        is_first, self.error = self.error is None, error
        db = connection.current()
        was_dropped = db.connection is not None and connection.drop_if_broken(db)
        if connection.shared and refuses_writes(error):
            # After a switchover, the old primary may stay up as a standby.
            connection.shared.move()
        with suppress(Error):
            connections.close_all()
        if was_dropped and is_first:
            # One dropped connection is no news. If the server is away, the next step says so.
            return 0.02
        self.complain(error)
        return 0.25 if isinstance(error, Error) else 1


def for_log(error: BaseException) -> BaseException:
    """A copy without the variables of its frames, which hold the arguments of claimed jobs."""
    return stand_ins.copy(error, Redactor().text)
