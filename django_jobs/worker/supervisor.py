"""The worker's main thread: it starts everything, watches deadlines and decides when to stop.

It never touches the database, so no outage or lock can delay a timeout.
"""

from __future__ import annotations

import logging
import os
import signal
import socket
import time
from collections.abc import Sequence
from dataclasses import dataclass

from django_jobs.engine import liveness
from django_jobs.engine.service import Service
from django_jobs.models import Worker
from django_jobs.store.outcomes import Kind, Outcome
from django_jobs.utils.text import one_line
from django_jobs.worker.child.bootstrap import Setup
from django_jobs.worker.claimer import Claimer
from django_jobs.worker.heartbeat import Heartbeat
from django_jobs.worker.pool import Pool
from django_jobs.worker.recorder import Recorder

logger = logging.getLogger("django_jobs")

TICK = 0.05
SHUT_DOWN = Outcome(Kind.INTERRUPTED, "Interrupted", "Interrupted because its worker shut down.")
OUT_OF_TOUCH = Outcome(Kind.INTERRUPTED, "Interrupted", "Its worker lost touch with the database.")


@dataclass(frozen=True, kw_only=True)
class Plan:
    queues: Sequence[str]
    processes: int
    threads: int
    burst: bool
    max_jobs: int | None
    max_time: float | None
    max_memory: int | None
    grace: float


class Supervisor:
    def __init__(self, plan: Plan, setup: Setup, services: Sequence[Service] = ()) -> None:
        self.plan, self.services = plan, services
        self.must_restart = False
        self.signals = 0
        self._signalled_at = float("-inf")
        self.worker = Worker(
            name=one_line(f"{socket.gethostname()}:{os.getpid()}", 255),
            queue_names=",".join(plan.queues),
            processes=plan.processes,
            threads=plan.threads,
        )
        self.pool = Pool(setup, plan.processes, plan.threads, plan.max_memory)
        self.heartbeat = Heartbeat(self.pool, self.worker)
        self.recorder = Recorder(self.pool, self.heartbeat)
        self.claimer = Claimer(self.pool, self.recorder, plan.queues, plan.burst, plan.max_jobs)
        self.pool.on_free = self.heartbeat.on_contact = self._wake_both
        self.recorder.on_change = self.claimer.wake
        self.recorder.has_backlog = lambda: bool(self.claimer.cursor.next_jobs)
        self._began = time.monotonic()

    def run(self) -> None:
        usual = {n: signal.signal(n, self._count_signal) for n in (signal.SIGTERM, signal.SIGINT)}
        try:
            self._tend()
            for loop in (self.heartbeat, self.recorder, self.claimer, *self.services):
                loop.start()
            while not (reason := self._reason_to_stop()):
                time.sleep(TICK)
                self._tend()
            logger.info("Stopping: %s.", reason)
            self._drain()
        finally:
            for loop in (self.recorder, self.claimer, *self.services):
                loop.stop()
            self.pool.close()
            self._leave()
            for number, handler in usual.items():
                signal.signal(number, handler)
        self.must_restart = self.must_restart and not self.signals

    def _count_signal(self, *_: object) -> None:
        # A signal to the whole group comes twice if a wrapper such as `timeout` passes it on.
        if not self._has_fresh_signal():
            self.signals += 1
            self._signalled_at = time.monotonic()

    def _has_fresh_signal(self) -> bool:
        return time.monotonic() - self._signalled_at < TICK

    def _wake_both(self) -> None:
        self.claimer.wakeup.set()
        self.recorder.wakeup.set()

    def _tend(self) -> None:
        if self.pool.silence > liveness.OUT_OF_TOUCH_AFTER:
            self.pool.stop(lambda job: liveness.needs_contact(job.claimed), OUT_OF_TOUCH)
        self.pool.tend()
        if self.pool.held:
            self.recorder.wakeup.set()

    def _reason_to_stop(self) -> str | None:
        plan = self.plan
        self.must_restart = self.must_restart or self.recorder.must_restart
        reasons = {
            "a signal asked for it": self.signals and not self._has_fresh_signal(),
            "it is to restart": self.must_restart,
            "nothing more is due": plan.burst and self.claimer.is_exhausted,
            "the project does not load": plan.burst and self.pool.failed_starts >= plan.processes,
            "--max-jobs is reached": plan.max_jobs and self.pool.attempted >= plan.max_jobs,
            "--max-time is up": plan.max_time and time.monotonic() - self._began >= plan.max_time,
        }
        return next((reason for reason, applies in reasons.items() if applies), None)

    def _drain(self) -> None:
        """Let the jobs finish: within the grace after a signal, and else in their own time."""
        self.pool.is_draining = True
        for loop in (self.claimer, *self.services):
            loop.stop()
        stop_at = float("inf")
        while self.pool.held or self.claimer.is_alive():
            now = time.monotonic()
            if self.signals:
                stop_at = min(stop_at, now + (self.plan.grace if self.signals == 1 else 0))
            if now >= stop_at:
                self.pool.stop(lambda job: True, SHUT_DOWN, patience=1)
            if now >= stop_at + 4:
                logger.warning("The database is away. Jobs that are not recorded will run again.")
                return
            time.sleep(TICK / 5)
            self._tend()

    def _leave(self) -> None:
        # A worker that may still hold jobs stays on the list, so that its silence is noticed.
        if self.pool.held or self.claimer.has_doubts:
            self.heartbeat.stop()
        else:
            self.heartbeat.leave()
        deadline = time.monotonic() + 2
        for loop in (self.heartbeat, self.recorder, *self.services):
            if loop.is_alive():
                loop.join(max(deadline - time.monotonic(), 0))
        self.heartbeat.stop()
