"""A job thread's database connections, and telling an outage from a job's own error.

An error alone cannot say which it is: a server that restarts and one that ends a single idle
session both just hang up. So the child asks its supervisor, which then writes a heartbeat. If that
goes through on a connection that was never lost, the trouble was the job's own.
"""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from time import monotonic_ns

from django.db import Error, InterfaceError, OperationalError, connections

from django_jobs import logs
from django_jobs.api.current_job import CurrentJob
from django_jobs.db.errors import is_busy, is_lock_error, refuses_writes
from django_jobs.engine.untraced import untraced
from django_jobs.internals.connections import close_if_unhealthy
from django_jobs.models.base import alias
from django_jobs.store import reservations
from django_jobs.utils.text import one_line
from django_jobs.worker.child.session import Session
from django_jobs.worker.shared_memory import SECOND, SharedMemory

logger = logging.getLogger("django_jobs")

# If no heartbeat goes through within this time, the database is as good as away.
ANSWER_WITHIN = 3 * SECOND


class Connections:
    def __init__(self, shared: SharedMemory, ask_for_heartbeat: Callable[[], None]) -> None:
        self._shared, self._ask_for_heartbeat = shared, ask_for_heartbeat
        self._sessions = {name: Session(name, shared) for name in connections}
        self._queue_alias = alias()
        # Why the queue's database refused this thread a connection, until it gives it one.
        self.refusal = ""

    @property
    def _queue(self) -> Session:
        return self._sessions[self._queue_alias]

    @property
    def is_connected(self) -> bool:
        return self._queue.db.connection is not None

    def connect(self) -> bool:
        """Between jobs: make sure of a connection to the queue's database, if it will give one."""
        session = self._queue
        if session.db.vendor == "sqlite":
            return True
        try:
            close_if_unhealthy(session.db)
            session.db.ensure_connection()
        except Error as error:
            self.refusal = one_line(str(error), 300)
        else:
            self.refusal = ""
        session.tidy()
        return not self.refusal

    def mark(self, ids: Sequence[int], claim: int) -> set[int]:
        """Between jobs: mark their starts, and return the ids of those that may start."""
        try:
            with untraced():
                return reservations.mark(ids, claim)
        except Exception as error:
            self.refusal = one_line(str(error), 300)
            self._queue.close()
            return set()
        finally:
            # What a backend sends with each statement, such as a tenant's schema, may stay.
            self._queue.usage.may_have_state = False
            self._queue.tidy()

    def disconnect(self) -> None:
        self._queue.close()

    def explain(self, error: BaseException, started: int) -> bool:
        """Whether the job raised this because the queue's database is away, full or read-only.

        It may wait up to `ANSWER_WITHIN` for the supervisor's heartbeat.
        """
        session, usage = self._queue, self._queue.usage
        causes = [cause for cause in _chain(error) if any(cause is e for e in usage.errors)]
        if session.db.vendor == "sqlite":
            return any(is_busy(cause) for cause in causes)
        if not (causes := list(filter(_may_be_outage, causes))):
            return False
        if usage.was_refused:
            self.refusal = one_line(str(usage.errors[-1]), 300)
            return True
        asked_at, shared = monotonic_ns(), self._shared
        self._ask_for_heartbeat()
        while shared.outage[0] < started and monotonic_ns() < asked_at + ANSWER_WITHIN:
            if shared.heartbeat[0] >= asked_at:
                return shared.outage[0] >= started
            time.sleep(0.005)
        return True

    def cancel_queries(self) -> None:
        for session in list(self._sessions.values()):
            session.cancel_query()

    def tidy(self, job: CurrentJob, now: int) -> bool:
        """Prepare for the next job, and say whether this one has used the queue's database."""
        was_used = self._sessions[self._queue_alias].usage.was_used
        for name, session in self._sessions.items():
            if not session.usage.was_used or session.usage.clear_if_ordinary(now):
                continue
            if session.is_in_transaction():
                message = "%s left a transaction open, which is rolled back."
                logger.warning(message, job.name, extra=logs.about_running(job))
                session.close()
                # Django's connection object cannot leave an atomic block that was never exited.
                del connections[name]
                self._sessions[name] = Session(name, self._shared)
            else:
                session.tidy()
        return was_used

    def close_stale(self) -> None:
        for session in self._sessions.values():
            session.close_if_stale()


def _may_be_outage(error: BaseException) -> bool:
    is_operational = isinstance(error, OperationalError | InterfaceError)
    return refuses_writes(error) or (is_operational and not is_lock_error(error))


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """The error and those that led to it, since a job may raise its own in their place."""
    for _ in range(20):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__
