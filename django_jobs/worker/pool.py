"""A worker's children: giving them jobs, holding them to deadlines and replacing them.

The claimer, the recorder and the main thread meet here, under one lock. Nothing in here waits for
the database or for a child.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Sequence
from time import monotonic_ns

from django_jobs.api import registry
from django_jobs.engine.liveness import OUT_OF_TOUCH_AFTER, STOP_PATIENCE
from django_jobs.store.claims import ClaimedJob
from django_jobs.store.outcomes import UNSTARTED, Kind, Outcome, Report
from django_jobs.store.steps import ProgressById
from django_jobs.utils.durations import spell
from django_jobs.worker.assignments import SECOND, Assignments, Running
from django_jobs.worker.child.bootstrap import Setup
from django_jobs.worker.prefetch import AT_ONCE, Prefetch
from django_jobs.worker.process import Process
from django_jobs.worker.shared_memory import BLOCK

logger = logging.getLogger("django_jobs")

# Claiming waits while the recorder is this far behind.
MAX_UNRECORDED = 4000
# Seconds until a child is given up that is still loading the project, or that is idle and either
# a spare or deaf.
LOAD_WITHIN = 300
IDLE_FOR = 10


class Pool:
    def __init__(self, setup: Setup, processes: int, threads: int, max_memory: int | None) -> None:
        self.setup, self.processes, self.threads = setup, processes, threads
        self.max_memory = max_memory
        self.on_free: Callable[[], None] = lambda: None
        self.is_draining = False
        self.failed_starts = 0
        # Jobs that have had an attempt here, and jobs that are claimed and not yet recorded.
        self.attempted = self.held = 0

        self._lock = threading.Lock()
        self._children: list[Assignments] = []
        self._reports: list[Report] = []
        self._progress: ProgressById = {}
        self._prefetch = Prefetch()
        self._heartbeat = self._start_at = 0
        self._needs_spare = False

    # The claimer's side.

    def wanted(self, max_jobs: int | None) -> int:
        with self._lock:
            self._collect()
            children = self._takers(spare=False)
            assigned = sum(child.open + len(child.withheld) for child in self._children)
            if self.is_draining or self.held - assigned > MAX_UNRECORDED:
                return 0
            count = sum(child.free_threads for child in children)
            room = sum(child.room for child in children)
            if count or not all(child.ample_for for child in children):
                count = max(count, self._prefetch.fitting(room))
            return (
                count
                if max_jobs is None
                else max(min(count, max_jobs - self.attempted - assigned), 0)
            )

    def ample_for(self) -> float:
        """Seconds until some child's reserve runs low."""
        with self._lock:
            return min((c.ample_for for c in self._takers(spare=False)), default=0) / SECOND

    def assign(self, claim: int, claimed_jobs: Sequence[ClaimedJob], good_until: int) -> None:
        """Hand claimed jobs to the children, and send back those that no child has room for."""
        costs = self._prefetch.costs(claimed_jobs)
        with self._lock:
            if self.threads > 1 and (
                solos := [claimed for claimed in claimed_jobs if claimed.solo]
            ):
                claimed_jobs = [claimed for claimed in claimed_jobs if not claimed.solo]
                costs = self._prefetch.costs(claimed_jobs)
                placed = self._place(
                    claim, solos, self._prefetch.costs(solos), good_until, spare=True
                )
                self._needs_spare |= placed < len(solos)
                self._return(claim, solos[placed:], Outcome(Kind.UNSTARTED, delay=1))
            placed = self._place(claim, claimed_jobs, costs, good_until, spare=False)
            self._return(claim, claimed_jobs[placed:], UNSTARTED)
            if claimed_jobs:
                self._prefetch.claimed(claimed_jobs, placed)

    def report(self, reports: Sequence[Report]) -> None:
        """Pass the recorder outcomes of jobs that no child has seen."""
        with self._lock:
            self._reports += reports
            self.held += len(reports)
        self.on_free()

    def _takers(self, spare: bool) -> list[Assignments]:
        return [child for child in self._children if child.accepts and child.is_spare == spare]

    def _place(
        self,
        claim: int,
        claimed_jobs: Sequence[ClaimedJob],
        costs: list[int],
        good_until: int,
        spare: bool,
    ) -> int:
        """Place jobs in their order, until one does not fit. Returns how many did."""
        # Some slack for jobs unlike the last ones, but none in a full reserve.
        placed, rooms = 0, {child: child.room * 3 // 2 for child in self._children}
        while placed < len(claimed_jobs) and not self.is_draining:
            children = self._takers(spare)
            if not children:
                break
            child = max(children, key=lambda child: (child.free_threads, rooms[child]))
            share = min(-(-len(claimed_jobs) // len(children)), BLOCK)
            free, end = child.free_threads, placed
            for cost in costs[placed : placed + share]:
                if end - placed >= free and (rooms[child] <= 0 or cost == AT_ONCE):
                    break
                rooms[child] -= cost
                end += 1
            if end == placed:
                break
            child.give(claim, claimed_jobs[placed:end], costs[placed:end], good_until)
            placed = end
        self.held += placed
        return placed

    def _return(self, claim: int, claimed_jobs: Sequence[ClaimedJob], outcome: Outcome) -> None:
        if claimed_jobs:
            self._reports += [Report(t.id, claim, 0, monotonic_ns(), outcome) for t in claimed_jobs]
            self.held += len(claimed_jobs)
            self.on_free()

    # The recorder's side.

    def take(self) -> tuple[list[Report], ProgressById]:
        with self._lock:
            self._collect()
            taken = self._reports, self._progress
            self._reports, self._progress = [], {}
            return taken

    def recorded(self, count: int) -> None:
        with self._lock:
            self.held -= count

    def note_heartbeat(self, at: int) -> None:
        with self._lock:
            self._heartbeat = at
            for child in self._children:
                child.shared.heartbeat[0] = at

    @property
    def silence(self) -> float:
        """Seconds since the last heartbeat that reached the database."""
        return (monotonic_ns() - self._heartbeat) / SECOND if self._heartbeat else float("inf")

    @property
    def in_touch_until(self) -> int:
        return self._heartbeat + int(OUT_OF_TOUCH_AFTER * SECOND)

    def running(self) -> list[Running]:
        with self._lock:
            return [job for child in self._children for job in child.running]

    def stop(
        self, which: Callable[[Running], bool], reason: Outcome, patience: float = STOP_PATIENCE
    ) -> None:
        with self._lock:
            self._collect()
            for child in self._children:
                for job in filter(which, child.running):
                    child.stop(job, reason, patience)

    # The main thread's side.

    def tend(self) -> None:
        with self._lock:
            self._collect()
            for child in self._children[:]:
                if child.process.is_alive():
                    self._check(child, monotonic_ns())
                else:
                    self._bury(child)
            if not self.is_draining and monotonic_ns() >= self._start_at:
                self._replenish()

    def close(self) -> None:
        """Give the children a moment to exit by themselves, so that their exit handlers run."""
        for child in self._children:
            child.process.send("exit")
        deadline = monotonic_ns() + 2 * SECOND
        for child in self._children:
            if child.process.is_ready and not child.open:
                child.process.wait((deadline - monotonic_ns()) / SECOND)
            child.process.kill()
            child.process.bury()

    def _collect(self) -> None:
        for child in self._children:
            if child.dispatches:
                self._accept(child, child.collect())

    def _accept(self, child: Assignments, reports: list[Report]) -> None:
        self._progress |= child.progress
        child.progress.clear()
        runs = [report for report in reports if report.started]
        self._prefetch.observe(runs)
        self.attempted += len(runs)
        self._reports += reports

    def _check(self, child: Assignments, now: int) -> None:
        for job in child.running:
            timeout = registry.options_of(job.claimed.name).timeout
            if timeout and now - job.started > timeout * SECOND:
                error = f"Timed out after {spell(timeout)}."
                child.stop(job, Outcome(Kind.ERROR, "Timed out", error), STOP_PATIENCE)
        if child.process.is_ready and not child.has_loaded:
            child.has_loaded, child.last_busy, self.failed_starts = True, now, 0
        child.is_retired = child.is_retired or self._is_spent(child, now)
        if child.is_retired and not child.open:
            # What a stopped job has left, even a thread, ends before its outcome is released.
            if not child.is_dismissed:
                child.dismiss(STOP_PATIENCE)
        elif (
            child.kill_at
            and not child.stopping
            and not (child.withheld and child.process.subprocesses())
        ):
            # The stop has worked, and other jobs still need this process.
            self._accept(child, child.withheld)
            child.withheld, child.kill_at = [], None
        if child.kill_at is not None and now >= child.kill_at:
            child.was_killed = True
            child.process.kill(ask_for_stacks=bool(child.stopping))

    def _is_spent(self, child: Assignments, now: int) -> bool:
        if (
            self.max_memory
            and child.has_worked
            and (used := child.process.memory()) > self.max_memory
        ):
            logger.info("Replacing process %s, which uses %s MB.", child.process.pid, used // 2**20)
            return True
        idle = (now - child.last_busy) / SECOND
        if (child.is_behind and idle > IDLE_FOR) or (not child.has_loaded and idle > LOAD_WITHIN):
            logger.warning("Replacing process %s, which does not answer.", child.process.pid)
            return True
        return child.is_spare and child.has_loaded and idle > IDLE_FOR

    def _bury(self, child: Assignments) -> None:
        how, stacks = child.process.bury()
        self._children.remove(child)
        self._accept(child, child.account_for_death(how, stacks))
        if not (child.process.is_ready or self.is_draining):
            self.failed_starts += 1
            pause = min(2 ** (self.failed_starts // self.processes), 30)
            self._start_at = monotonic_ns() + pause * SECOND
            message = "A process %s before it had loaded the project. Trying again in %s s."
            logger.error(message, how, pause)
        self.on_free()

    def _replenish(self) -> None:
        active = [child for child in self._children if not child.is_retired]
        spares = [child for child in active if child.is_spare]
        for _ in range(self.processes - len(active) + len(spares)):
            self._start(self.threads, is_spare=False)
        if self._needs_spare and len(spares) < self.processes:
            self._start(1, is_spare=True)
        self._needs_spare = False

    def _start(self, threads: int, is_spare: bool) -> None:
        try:
            process = Process(self.setup, threads, self.on_free)
        except OSError as error:
            logger.error("Could not start a process: %s", error)
            self._start_at = monotonic_ns() + 5 * SECOND
            return
        process.shared.heartbeat[0] = self._heartbeat
        self._children.append(Assignments(process, threads, is_spare))
