"""The worker's main thread: it starts everything, watches deadlines and decides when to stop.

It never waits for the database or for the log, so no outage or lock can delay a timeout.
"""

import logging
import os
import socket
import time
from collections.abc import Callable, Sequence

from django_jobs import drivers
from django_jobs.db.sharing import SharedConnections
from django_jobs.engine import liveness
from django_jobs.engine.service import Service
from django_jobs.models import Worker
from django_jobs.models.workers import WorkerState
from django_jobs.store.outcomes import Kind, Outcome
from django_jobs.utils.text import one_line
from django_jobs.worker.claimer import Claimer
from django_jobs.worker.health import Health, is_hung
from django_jobs.worker.heartbeat import Heartbeat
from django_jobs.worker.plan import Plan
from django_jobs.worker.pool import Pool
from django_jobs.worker.recorder import Recorder
from django_jobs.worker.restart import Succession
from django_jobs.worker.screening import Screen
from django_jobs.worker.signals import Signals
from django_jobs.worker.status import STARTING, Status, StatusFile

logger = logging.getLogger("django_jobs")

TICK = 0.05
# Seconds that jobs have to stop after the grace, and then the recorder to put them back.
LAST_PATIENCE = 1
RECORD_WITHIN = 4
SHUT_DOWN = Outcome(Kind.INTERRUPTED, "Interrupted", "Interrupted because its worker shut down.")
OUT_OF_TOUCH = Outcome(Kind.INTERRUPTED, "Interrupted", "Its worker lost touch with the database.")


class Supervisor:
    def __init__(
        self,
        plan: Plan,
        signals: Signals,
        succession: Succession,
        status_file: StatusFile,
        services: Sequence[Service] = (),
        refill: Callable[[], bool] | None = None,
    ) -> None:
        """`services` run until a signal or a restart. For `refill`, see the claimer."""
        self.plan, self.signals, self.succession = plan, signals, succession
        self.services, self._status_file = services, status_file
        # Why a burst could not do its work, if it could not.
        self.failure = ""
        self._must_restart, self._stopping_because = False, ""
        self._status = STARTING
        self._began = time.monotonic()

        self.worker = Worker(
            name=one_line(f"{socket.gethostname()}:{os.getpid()}", 255),
            queue_names=",".join(plan.queues),
            processes=plan.processes,
            threads=plan.threads,
        )
        listeners = drivers.listeners(plan.queues, lambda: self.claimer.notify())
        self.pool: Pool = Pool(plan, self._on_free, on_doubt=lambda: self.heartbeat.beat_now())
        self.connections = SharedConnections(on_outage=self.pool.note_outage)
        self.heartbeat: Heartbeat = Heartbeat(
            self.pool,
            self.worker,
            listeners.values(),
            on_contact=self._wake_both,
            loading_since=None if plan.burst else succession.loading_since,
        )
        self.screen = Screen(self.pool, self.worker)
        self.recorder: Recorder = Recorder(
            self.screen,
            self.heartbeat,
            on_change=lambda: self.claimer.wake(),
            on_idle=self._wake_both,
            on_restart=self.request_restart,
            has_backlog=lambda: bool(self.claimer.cursor.next_jobs),
        )
        self.claimer: Claimer = Claimer(self.pool, self.screen, self.recorder, listeners, refill)
        self.health = Health(self.pool, self.heartbeat, self.claimer, self.recorder)

    def request_restart(self) -> None:
        self._must_restart = True

    def run(self) -> None:
        try:
            self.succession.begin()
            self._tend()
            for service in (self.heartbeat, self.recorder, self.claimer, *self.services):
                service.start()
            while not (reason := self._reason_to_stop()):
                time.sleep(TICK)
                self._tend()
            self._stop_taking_jobs(reason)
            self._drain()
        finally:
            for service in (self.recorder, self.claimer, *self.services):
                service.stop()
            self.pool.close()
            self._leave()

    def _on_free(self) -> None:
        self.claimer.note_room()
        self.recorder.wakeup.set()

    def _wake_both(self) -> None:
        self.claimer.wakeup.set()
        self.recorder.wakeup.set()

    def _tend(self) -> None:
        self.connections.hang_up_if_silent(liveness.DISCONNECT_AFTER - liveness.BEAT_EVERY)
        if self.pool.silence > liveness.OUT_OF_TOUCH_AFTER:
            self.pool.stop(lambda job: liveness.needs_contact(job.claimed), OUT_OF_TOUCH)
        self.pool.tend()
        if self.pool.held:
            self.recorder.wakeup.set()
        self._publish()

    def _publish(self) -> None:
        status = self.health.status(self._stopping_because)
        if self.succession.problem:
            status = Status(WorkerState.STUCK, self.succession.problem)
        elif status.state != self._status.state and not self._stopping_because:
            if status.state == WorkerState.STUCK:
                logger.warning("The worker is stuck. %s", status.reason)
            elif self._status.state == WorkerState.STUCK:
                logger.info("The worker is working again.")
        self._status = status
        self.heartbeat.publish(status)
        self._status_file.write(status)

    def _reason_to_stop(self) -> str | None:
        plan = self.plan
        if hung := self.health.hung_service():
            self._must_restart = not plan.burst
            self.failure = f"The worker's {hung.name} made no progress." if plan.burst else ""
            return f"its {hung.name} makes no progress"
        if plan.burst and self.pool.starter.failures >= plan.processes:
            self.failure = "The worker's processes cannot load the project. See above for why."
            return "the project does not load"
        reasons = {
            "a signal asked for it": self.signals.count and not self.signals.may_echo,
            "it is to restart": self._must_restart,
            "the worker that it stood in for has finished": self.succession.is_dismissed,
            "nothing more is due": plan.burst and self.claimer.is_exhausted,
            "--max-jobs is reached": plan.max_jobs and self.pool.starts() >= plan.max_jobs,
            "--max-time is up": plan.max_time and time.monotonic() - self._began >= plan.max_time,
        }
        return next((reason for reason, applies in reasons.items() if applies), None)

    def _stop_taking_jobs(self, reason: str) -> None:
        self._stopping_because = reason
        self.pool.drain()
        self.claimer.stop()
        # A worker that has reached a limit goes on scheduling, since no other may be there to.
        if self._must_restart or self.signals.count:
            for service in self.services:
                service.stop()
        logger.info("Stopping: %s.", reason)
        if self._must_restart and not self.signals.count:
            self.succession.restart()
        elif not (self.plan.burst or self.signals.count):
            self.succession.end()

    def _drain(self) -> None:
        """Let the jobs finish: within the grace after a signal, and else in their own time."""
        stop_at = float("inf")
        while self.pool.held or (self.claimer.is_alive() and not is_hung(self.claimer)):
            now = time.monotonic()
            if self.signals.count > 1 or is_hung(self.recorder) or is_hung(self.heartbeat):
                stop_at = min(stop_at, now)
            elif self.signals.count:
                stop_at = min(stop_at, now + self.plan.grace)
            if now >= stop_at:
                self.pool.stop(lambda job: True, SHUT_DOWN, LAST_PATIENCE)
            if now >= stop_at + RECORD_WITHIN:
                logger.warning("Some outcomes could not be recorded, so their jobs will run again.")
                return
            time.sleep(TICK / 5)
            self._tend()

    def _leave(self) -> None:
        # A worker that may still hold jobs stays on the list, so that its silence is noticed.
        if self.pool.held or self.screen.has_doubts or self.claimer.is_alive():
            self.heartbeat.stop()
        else:
            self.heartbeat.leave()
        deadline = time.monotonic() + 2
        for service in (self.heartbeat, self.recorder, *self.services):
            if service.is_alive():
                service.join(max(deadline - time.monotonic(), 0))
        self.heartbeat.stop()
