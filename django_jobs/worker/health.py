"""Judging whether a worker makes progress, and if it does not, why.

A worker is working when a child can run jobs, and its claiming, admission and recording complete
their steps. Most stalls mend themselves, since every part keeps trying. A thread that hangs in our
own process never will, so the worker then gives up and makes way for a fresh one.
"""

import time
from collections.abc import Iterator

from django.db import Error

from django_jobs.db.sharing import is_waiting_for_database
from django_jobs.engine.liveness import DEAD_AFTER
from django_jobs.engine.service import Service
from django_jobs.models.workers import WorkerState
from django_jobs.serialization.redactor import Redactor
from django_jobs.utils.text import one_line
from django_jobs.worker import logs
from django_jobs.worker.claimer import Claimer
from django_jobs.worker.heartbeat import Heartbeat
from django_jobs.worker.pool import Pool
from django_jobs.worker.recorder import Recorder
from django_jobs.worker.status import STARTING, Status

# Seconds without progress until a worker says that it is stuck, and until it gives up.
STUCK_AFTER = DEAD_AFTER / 2
GIVE_UP_AFTER = 2 * DEAD_AFTER
# Seconds that a worker may be without a loaded child, while none has failed, before it is stuck.
LOADING_FOR = 120


class Health:
    def __init__(
        self, pool: Pool, heartbeat: Heartbeat, claimer: Claimer, recorder: Recorder
    ) -> None:
        self.pool, self.claimer, self.recorder = pool, claimer, recorder
        self._services = (heartbeat, recorder, claimer)
        self._has_worked = False
        self._had_child_at = time.monotonic()

    def status(self, draining_because: str) -> Status:
        if stall := next(self._stalls(), None):
            return stall
        if draining_because:
            return Status(WorkerState.DRAINING, f"It is stopping: {draining_because}.")
        if any(child.has_loaded for child in self.pool.children):
            self._has_worked, self._had_child_at = True, time.monotonic()
        elif self.pool.starter.problem:
            return _stuck(self.pool.starter.problem)
        elif time.monotonic() - self._had_child_at > LOADING_FOR:
            return _stuck(f"No process has loaded the project in {LOADING_FOR} s.")
        if not self._has_worked:
            return STARTING
        note = "Nothing reads its log, so lines are lost." if logs.is_stalled() else ""
        return Status(WorkerState.WORKING, self.pool.starter.problem or note)

    def hung_service(self) -> Service | None:
        return next(filter(is_hung, self._services), None)

    def _stalls(self) -> Iterator[Status]:
        for service in self._services:
            if service.stalled_for > STUCK_AFTER:
                yield _stall_of(service)
        before = time.monotonic() - STUCK_AFTER
        if (admission := self.claimer.admission_error) and admission[1] < before:
            yield _stuck(f"Waiting jobs cannot be admitted: {_describe(admission[0])}")
        for job_id, (error, since) in self.recorder.refused.items():
            if since < before:
                yield _stuck(f"The outcome of job #{job_id} cannot be recorded: {_describe(error)}")
        loaded = [child for child in self.pool.children if child.has_loaded]
        if loaded and not any(child.usable_threads for child in loaded):
            error_text = loaded[0].process.connection_error
            yield _stuck(f"Its jobs cannot connect to the database: {error_text}", True)


def is_hung(service: Service) -> bool:
    """Whether it has long made no progress, for a reason that a fresh process might not have."""
    return service.stalled_for > GIVE_UP_AFTER and not _stall_of(service).awaits_database


def _stall_of(service: Service) -> Status:
    if error := service.error:
        reason = f"The {service.name} keeps failing: {_describe(error)}"
        return _stuck(reason, awaits_database=isinstance(error, Error))
    if is_waiting_for_database(service):
        return _stuck(f"The {service.name} is waiting for the database to answer.", True)
    return _stuck(f"The {service.name} hangs.")


def _stuck(reason: str, awaits_database: bool = False) -> Status:
    return Status(WorkerState.STUCK, reason, awaits_database)


def _describe(error: BaseException) -> str:
    return one_line(f"{type(error).__name__}: {Redactor().text(str(error))}", 300)
