"""A worker's children: giving them jobs, holding them to deadlines and replacing them.

The claimer, the recorder and the main thread meet here, under one lock. Nothing in here waits for
the database or for a child.
"""

import logging
import threading
from collections.abc import Callable, Sequence
from time import monotonic_ns

from django_jobs.engine.liveness import OUT_OF_TOUCH_AFTER, STOP_PATIENCE
from django_jobs.store import reservations
from django_jobs.store.claims import ClaimedJob
from django_jobs.store.outcomes import UNSTARTED, Kind, Outcome, Report
from django_jobs.store.steps import ProgressById
from django_jobs.utils.durations import spell
from django_jobs.worker import placement
from django_jobs.worker.assignments import Assignments, Running
from django_jobs.worker.plan import Plan
from django_jobs.worker.prefetch import Prefetch
from django_jobs.worker.process import Callbacks
from django_jobs.worker.shared_memory import SECOND
from django_jobs.worker.starter import Starter
from django_jobs.worker.unrecorded import Unrecorded

logger = logging.getLogger("django_jobs")

# No job is claimed while this many outcomes wait for the recorder.
MAX_UNRECORDED = 4000
# Seconds until a child is replaced that is still loading the project, and until an idle one is
# retired that is a spare or does not answer.
LOAD_WITHIN = 300
IDLE_FOR = 10


class Pool:
    def __init__(
        self, plan: Plan, on_free: Callable[[], None], on_doubt: Callable[[], None]
    ) -> None:
        """`on_free` is called when there may be room for a job, or an outcome to record."""
        self.plan, self._on_free = plan, on_free
        self.unrecorded = Unrecorded(on_change=self._pause)
        # With threads nothing is reserved, since each would keep a connection for its marks.
        self._prefetch = Prefetch(may_reserve=plan.threads == 1 and reservations.are_supported())
        callbacks = Callbacks(on_free, self.unrecorded.add, on_doubt, self._prefetch.queriers.add)
        self.starter = Starter(plan, callbacks)
        self.is_draining = False
        # Jobs that have had an attempt here, and jobs that are claimed and not yet recorded.
        self.attempted = self.held = 0

        self._lock = threading.Lock()
        # Replaced and never changed, so it can be read without the lock.
        self.children: list[Assignments] = []
        self._reports: list[Report] = []
        self._progress: ProgressById = {}
        self._heartbeat = self._outage = 0
        self._needs_spare = False
        # Apart from the other lock, so that a heartbeat waits for no claim.
        self._telling = threading.Lock()

    # The claimer's side.

    def wanted(self) -> int:
        """How many jobs to claim now."""
        with self._lock:
            self._collect()
            children = self._takers(spare=False)
            assigned = sum(child.open + len(child.withheld) for child in self.children)
            is_behind = self.unrecorded.is_full or self.held - assigned > MAX_UNRECORDED
            if self.is_draining or is_behind:
                return 0
            count = sum(child.free_threads for child in children)
            if count or not all(child.ample_for for child in children):
                count = max(count, self._prefetch.fitting(child.room for child in children))
            count = min(count, sum(child.quota for child in children))
            if self.plan.max_jobs:
                return max(min(count, self.plan.max_jobs - self.attempted - assigned), 0)
            return count

    @property
    def reserves(self) -> bool:
        """Whether the jobs that `wanted` has asked for should be claimed as a reservation."""
        return self._prefetch.reserves

    def free_threads(self) -> int:
        with self._lock:
            return sum(child.free_threads for child in self._takers(spare=False))

    def ample_for(self) -> float:
        """Seconds until some child's prefetched jobs run low."""
        with self._lock:
            least = min((child.ample_for for child in self._takers(spare=False)), default=0)
            return max(least / SECOND, 0.01) / self._prefetch.pace

    def room_for(self, claimed_jobs: Sequence[ClaimedJob]) -> int:
        """About how many of these unreserved jobs `assign` would find a place for."""
        with self._lock:
            children, costs = self._takers(spare=False), self._prefetch.costs(claimed_jobs, False)
            free = sum(child.free_threads for child in children)
            return placement.fitting(costs, free, sum(child.room for child in children))

    def note_surplus(self, claimed_jobs: Sequence[ClaimedJob], kept: int) -> None:
        """Of these jobs, all but the first `kept` were put back for lack of room."""
        with self._lock:
            self._prefetch.claimed(claimed_jobs, kept)

    def assign(self, claim: int, claimed_jobs: Sequence[ClaimedJob], start_by: int) -> None:
        """Hand claimed jobs to the children, and put back those that no child has room for."""
        with self._lock:
            if self.plan.threads > 1 and (solos := [job for job in claimed_jobs if job.solo]):
                claimed_jobs = [job for job in claimed_jobs if not job.solo]
                placed = self._place(claim, solos, start_by, spare=True)
                self._needs_spare |= placed < len(solos)
                self._put_back(claim, solos[placed:], Outcome(Kind.UNSTARTED, delay=1))
            if claimed_jobs:
                placed = self._place(claim, claimed_jobs, start_by, spare=False)
                self._put_back(claim, claimed_jobs[placed:], UNSTARTED)
                self._prefetch.claimed(claimed_jobs, placed)

    def report(self, reports: Sequence[Report]) -> None:
        """Pass the recorder outcomes of jobs that no child has seen."""
        with self._lock:
            self._reports += reports
            self.held += len(reports)
        self._on_free()

    def _takers(self, spare: bool) -> list[Assignments]:
        return [child for child in self.children if child.accepts and child.is_spare == spare]

    def _place(self, claim: int, jobs: Sequence[ClaimedJob], start_by: int, spare: bool) -> int:
        children = [] if self.is_draining else self._takers(spare)
        is_reserved = reservations.is_reservation(claim)
        costs = self._prefetch.costs(jobs, is_reserved)
        slack = self._prefetch.slack(jobs, is_reserved)
        placed = placement.place(children, claim, jobs, costs, slack, start_by)
        self.held += placed
        return placed

    def _put_back(self, claim: int, jobs: Sequence[ClaimedJob], outcome: Outcome) -> None:
        if jobs:
            self._reports += [Report(job.id, claim, 0, monotonic_ns(), outcome) for job in jobs]
            self.held += len(jobs)
            self._on_free()

    # The recorder's side.

    def take(self) -> tuple[list[Report], ProgressById]:
        with self._lock:
            self._collect()
            taken = self._reports, self._progress
            self._reports, self._progress = [], {}
            return taken

    def recorded(self, taken: Sequence[Report], left: Sequence[Report]) -> None:
        """Of the reports that the recorder had `taken`, all are stored but those `left`."""
        with self._lock:
            self.held -= len(taken) - len(left)
        self.unrecorded.remove(taken, left)

    def running(self) -> list[Running]:
        with self._lock:
            return [job for child in self.children for job in child.running]

    def stop(
        self, which: Callable[[Running], bool], reason: Outcome, patience: float = STOP_PATIENCE
    ) -> None:
        with self._lock:
            self._collect()
            for child in self.children:
                for job in filter(which, child.running):
                    child.stop(job, reason, patience)

    # What the children are told through shared memory.

    def note_heartbeat(self, at: int) -> None:
        self._heartbeat = at
        self._tell_children()

    def note_outage(self) -> None:
        self._outage = monotonic_ns()
        self._tell_children()

    def drain(self) -> None:
        self.is_draining = True
        self._tell_children()

    @property
    def silence(self) -> float:
        """Seconds since the last heartbeat that reached the database."""
        return (monotonic_ns() - self._heartbeat) / SECOND if self._heartbeat else float("inf")

    @property
    def in_touch_until(self) -> int:
        return self._heartbeat + int(OUT_OF_TOUCH_AFTER * SECOND)

    def _pause(self, is_paused: bool) -> None:
        for child in self.children:
            child.shared.is_paused[0] = is_paused
        if not is_paused:
            self._on_free()

    def _tell_children(self) -> None:
        with self._telling:
            for shared in [child.shared for child in self.children]:
                # The outage is written first. A child that sees a new heartbeat and no outage
                # concludes that the database was never away.
                shared.outage[0], shared.heartbeat[0] = self._outage, self._heartbeat
                shared.is_draining[0] = self.is_draining

    # The main thread's side.

    def tend(self) -> None:
        with self._lock:
            self._collect()
            for child in self.children:
                if child.process.is_alive():
                    self._check(child, monotonic_ns())
                else:
                    self._remove(child)
            if not self.is_draining:
                self._replenish()

    def starts(self) -> int:
        """How many attempts have begun. A start that was only just noted may still lapse."""
        with self._lock:
            before = monotonic_ns() - SECOND // 2
            running = (job for child in self.children for job in child.running)
            return self.attempted + sum(job.started < before for job in running)

    def close(self) -> None:
        """Give the children a moment to exit by themselves, so that their exit handlers run."""
        for child in self.children:
            child.process.send("exit")
        deadline = monotonic_ns() + 2 * SECOND
        for child in self.children:
            if child.process.is_ready and not child.open:
                child.process.wait((deadline - monotonic_ns()) / SECOND)
            child.process.kill()
            child.process.clean_up()

    def _collect(self) -> None:
        for child in self.children:
            if child.dispatches:
                self._accept(child, child.collect())

    def _accept(self, child: Assignments, reports: list[Report]) -> None:
        self._progress |= child.progress
        child.progress.clear()
        runs = [report for report in reports if report.started]
        self._prefetch.observe(runs)
        if len(runs) < len(reports):
            self._prefetch.observe_unstarted(report for report in reports if not report.started)
        self.attempted += len(runs)
        self._reports += reports

    def _check(self, child: Assignments, now: int) -> None:
        for job, timeout in child.overdue(now):
            error = f"Timed out after {spell(timeout)}."
            child.stop(job, Outcome(Kind.ERROR, "Timed out", error), STOP_PATIENCE)
        if child.process.is_ready and not child.has_loaded:
            child.has_loaded, child.last_busy = True, now
            self.starter.note_loaded()
        child.is_retired = child.is_retired or self._is_spent(child, now)
        self._accept(child, child.wind_down(now))

    def _is_spent(self, child: Assignments, now: int) -> bool:
        if child.jobs_left <= 0 or child.process.is_spoiled:
            return True
        most = self.plan.max_memory
        if most and child.has_worked and (used := child.process.memory()) > most:
            logger.info("Replacing process %s, which uses %s MB.", child.process.pid, used // 2**20)
            return True
        idle = (now - child.last_busy) / SECOND
        if (child.is_behind and idle > IDLE_FOR) or (not child.has_loaded and idle > LOAD_WITHIN):
            logger.warning("Replacing process %s, which does not answer.", child.process.pid)
            return True
        return child.is_spare and child.has_loaded and idle > IDLE_FOR

    def _remove(self, child: Assignments) -> None:
        how, stacks = child.process.clean_up()
        self.children = [other for other in self.children if other is not child]
        self._accept(child, child.account_for_death(how, stacks))
        if not (child.process.is_ready or self.is_draining):
            self.starter.note_death(how, child.process.errors)
        self._on_free()

    def _replenish(self) -> None:
        active = [child for child in self.children if not child.is_retired]
        spares = [child for child in active if child.is_spare]
        for _ in range(self.plan.processes - len(active) + len(spares)):
            self._start(self.plan.threads, is_spare=False)
        if self._needs_spare and len(spares) < self.plan.processes:
            self._start(1, is_spare=True)
        self._needs_spare = False

    def _start(self, threads: int, is_spare: bool) -> None:
        if process := self.starter.start(threads):
            child = Assignments(
                process, self._prefetch, threads, self.plan.max_jobs_per_child, is_spare
            )
            self.children = [*self.children, child]
            self._tell_children()
