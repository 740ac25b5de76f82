"""The supervisor's account of one child: what it was given, what it runs and what has ended.

Jobs go to a child in dispatches, each with a time by which its jobs must have started. The child
notes a start in shared memory before it compares that time with the clock. So once the time has
passed, a job with no start noted will never run there, and can be put back without asking the
child, which may be stuck.
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from time import monotonic_ns
from typing import NamedTuple

from django_jobs.api import registry
from django_jobs.engine.liveness import START_LEASE, STOP_PATIENCE
from django_jobs.store.claims import ClaimedJob
from django_jobs.store.outcomes import DONE, UNSTARTED, Kind, Outcome, Report
from django_jobs.store.reservations import is_reservation
from django_jobs.store.steps import ProgressById
from django_jobs.worker import columns
from django_jobs.worker.prefetch import BUDGET, LOW, Prefetch
from django_jobs.worker.process import Process
from django_jobs.worker.shared_memory import BLOCK, SECOND

LEASE = int(START_LEASE * SECOND)
# Each character of a dispatch beyond this many adds 1 µs to its lease. On a slow machine a large
# job could otherwise lapse in the pipe every time.
LARGE = 100_000
# A lease counts as lapsed only this long after its end. That is more than a tick of the coarsest
# clock, which is that of Windows.
MARGIN = SECOND // 50


@dataclass(eq=False)
class Dispatch:
    """The jobs that went to the child in one message. They share a block of slots."""

    first_slot: int
    claim: int
    claimed_jobs: Sequence[ClaimedJob]
    costs: Sequence[int]
    start_by: int
    # The indexes of the jobs that have not ended or been taken back, and the sum of their costs.
    open: list[int]
    load: int


class Running(NamedTuple):
    slot: int
    claim: int
    claimed: ClaimedJob
    started: int


class Assignments:
    def __init__(
        self,
        process: Process,
        prefetch: Prefetch,
        threads: int,
        max_jobs: int | None,
        is_spare: bool,
    ) -> None:
        self.process, self.shared = process, process.shared
        self._prefetch, self.threads = prefetch, threads
        # How many more jobs it may start before it is replaced.
        self.jobs_left = max_jobs or sys.maxsize
        # A spare child has one thread, and runs only the jobs that must run alone.
        self.is_spare = is_spare
        # A retired child gets no more jobs. Once it has none, it is dismissed: told to exit.
        self.is_retired = self.is_dismissed = False
        # Its threads have not reached jobs whose lease has lapsed, so new jobs would lapse too.
        self.is_behind = False
        self.has_loaded = self.has_worked = False
        self.last_busy = monotonic_ns()
        self.kill_at: int | None = None
        self.was_killed = False

        self.dispatches: list[Dispatch] = []
        self.running: list[Running] = []
        # How many jobs it runs or has waiting, and their cost in the prefetch's terms.
        self.open = self.load = 0
        # By slot, the jobs that have been told to stop, and why.
        self.stopping: dict[int, Outcome] = {}
        # Outcomes of stopped jobs. A retry must not start while anything of theirs may still run.
        self.withheld: list[Report] = []
        self.progress: ProgressById = {}
        self._free_blocks = list(range(0, self.shared.slots, BLOCK))

    @property
    def accepts(self) -> bool:
        is_able = self.process.is_ready and not (self.is_retired or self.is_behind)
        has_room = bool(self._free_blocks and self.quota and self.usable_threads)
        return is_able and has_room and not self.process.is_spoiled

    @property
    def quota(self) -> int:
        """The most jobs that it may still be given."""
        return max(self.jobs_left - self.open, 0)

    @property
    def usable_threads(self) -> int:
        return self.threads - self.shared.disconnected[0]

    @property
    def free_threads(self) -> int:
        return min(max(self.usable_threads - self.open, 0), self.quota)

    @property
    def room(self) -> int:
        return max(self.usable_threads * BUDGET - self.load, 0)

    @property
    def ample_for(self) -> int:
        """How much of its load must be worked off before it is worth claiming more."""
        return max(self.load // self.threads - LOW, 0)

    def give(
        self, claim: int, claimed_jobs: Sequence[ClaimedJob], costs: Sequence[int], start_by: int
    ) -> None:
        self.last_busy = monotonic_ns()
        size = sum(map(len, map(attrgetter("payload"), claimed_jobs)))
        lease = LEASE + min(max(size - LARGE, 0) * 1000, 2 * SECOND)
        first_slot, start_by = self._free_blocks.pop(), min(self.last_busy + lease, start_by)
        sets = self._prefetch.start_sets(claimed_jobs) if is_reservation(claim) else None
        self.process.send("run", first_slot, claim, start_by, columns.pack(claimed_jobs), sets)
        indexes = list(range(len(claimed_jobs)))
        dispatch = Dispatch(first_slot, claim, claimed_jobs, costs, start_by, indexes, sum(costs))
        self.dispatches.append(dispatch)
        self.open += len(claimed_jobs)
        self.load += dispatch.load
        self.has_worked = True

    def overdue(self, now: int) -> Iterator[tuple[Running, float]]:
        """The running jobs whose time is up, each with its timeout."""
        for job in self.running:
            timeout = self.shared.timeout[job.slot] / SECOND
            timeout = timeout or registry.options_of(job.claimed.name).timeout or 0
            if (
                timeout
                and now - (self.shared.timed_from[job.slot] or job.started) > timeout * SECOND
            ):
                yield job, timeout

    def stop(self, job: Running, reason: Outcome, patience: float) -> None:
        """Raise in the job, and have the process killed if that has not worked in time."""
        if job.slot not in self.stopping:
            self.stopping[job.slot] = reason
            self.process.send("stop", job.slot, reason)
        self.is_retired = True
        self._kill_within(patience)

    def wind_down(self, now: int) -> list[Report]:
        """Take the next step with a retired child, and return outcomes that need wait no longer."""
        released = []
        if self.is_retired and not self.open:
            # What a stopped job has left, even a thread, ends before its outcome is released.
            self._dismiss()
        elif self.kill_at and not (
            self.stopping or (self.withheld and self.process.subprocesses())
        ):
            # The stop has worked, and other jobs still need this process.
            released, self.withheld, self.kill_at = self.withheld, [], None
        if self.kill_at is not None and now >= self.kill_at:
            self.was_killed = True
            self.process.kill(ask_for_stacks=bool(self.stopping))
        return released

    def collect(self, is_dead: bool = False) -> list[Report]:
        """Read the shared memory, and return the outcomes that are new."""
        now, reports = monotonic_ns(), []
        self.running, self.open, self.load, self.is_behind = [], 0, 0, False
        for dispatch in self.dispatches[:]:
            has_lapsed = is_dead or now > dispatch.start_by + MARGIN
            if has_lapsed or self._is_reached(dispatch):
                reports += self._collect(dispatch, now, has_lapsed)
            self.open += len(dispatch.open)
            self.load += dispatch.load
        if self.open:
            self.last_busy = now
        return reports

    def account_for_death(self, how: str, stacks: str) -> list[Report]:
        reports, now = self.collect(is_dead=True), monotonic_ns()
        for job in self.running:
            outcome = self.stopping.get(job.slot) or self._blame(how)
            outcome = outcome._replace(traceback=stacks)
            job_id, name = job.claimed.id, job.claimed.name
            report = Report(job_id, job.claim, job.started, now, outcome, name)
            queue_name, due = job.claimed.queue_name, job.claimed.run_after
            reports.append(report._replace(queue_name=queue_name, due=due))
        return reports + self.withheld

    def _dismiss(self) -> None:
        """Let it exit by itself, so that its exit handlers run, such as Sentry's last upload."""
        if not self.is_dismissed:
            if self.withheld:
                self.process.kill_subprocesses()
            self.process.send("exit")
            self.is_dismissed = True
            self._kill_within(STOP_PATIENCE)

    def _kill_within(self, seconds: float) -> None:
        deadline = monotonic_ns() + int(seconds * SECOND)
        self.kill_at = min(self.kill_at or deadline, deadline)

    def _blame(self, how: str) -> Outcome:
        if self.was_killed:
            error = "Its process was killed in order to stop another job."
            return Outcome(Kind.INTERRUPTED, "Interrupted", error)
        if len(self.running) == 1:
            return Outcome(Kind.CRASH, f"Process {how.partition(',')[0]}", f"Its process {how}.")
        error = f"Its process {how}. It was running {len(self.running)} jobs."
        return Outcome(Kind.SUSPECT, f"Process {how.partition(',')[0]}", error)

    def _is_reached(self, dispatch: Dispatch) -> bool:
        """Whether the child has started or let go any of its jobs."""
        span = slice(dispatch.first_slot, dispatch.first_slot + len(dispatch.claimed_jobs))
        return any(self.shared.started[span]) or any(self.shared.ended[span])

    def _collect(self, dispatch: Dispatch, now: int, has_lapsed: bool) -> list[Report]:
        first, claim, claimed_jobs = dispatch.first_slot, dispatch.claim, dispatch.claimed_jobs
        span = slice(first, first + len(claimed_jobs))
        ended, started = self.shared.ended[span].tolist(), self.shared.started[span].tolist()
        if any(self.shared.total[span]):
            self._note_progress(dispatch)
        outcomes, still_open = self.process.outcomes, []
        reports: list[Report] = []
        were_open, unstarted = len(dispatch.open), 0
        for index in dispatch.open:
            end = ended[index]
            if end > 0:
                claimed = claimed_jobs[index]
                outcome = outcomes.pop(first + index, DONE) if outcomes else DONE
                values = (
                    claimed.id,
                    claim,
                    started[index],
                    end,
                    outcome,
                    claimed.name,
                    claimed.is_linked,
                    claimed.queue_name,
                    claimed.run_after,
                    claimed.attempt,
                )
                stopped = self.stopping.pop(first + index, None)
                # This skips the named tuple's constructor, for the benchmark's empty jobs.
                (self.withheld if stopped else reports).append(tuple.__new__(Report, values))
            elif end < 0 or (has_lapsed and not started[index]):
                self.stopping.pop(first + index, None)
                reports.append(Report(claimed_jobs[index].id, claim, 0, now, UNSTARTED))
                unstarted += 1
            else:
                still_open.append(index)
                if started[index]:
                    job = Running(first + index, claim, claimed_jobs[index], started[index])
                    self.running.append(job)
                    cost, elapsed = dispatch.costs[index], now - job.started
                    self.load += (
                        self._prefetch.while_running(job.claimed.name, cost, elapsed) - cost
                    )
        dispatch.open = still_open
        self.jobs_left -= were_open - len(still_open) - unstarted
        dispatch.load = sum(map(dispatch.costs.__getitem__, still_open))
        # The child writes to every slot in the end, even to one that was taken back.
        if all(ended):
            self.dispatches.remove(dispatch)
            self.shared.wipe(first, len(claimed_jobs))
            self._free_blocks.append(first)
        elif has_lapsed and not started[-1]:
            self.is_behind = True
        return reports

    def _note_progress(self, dispatch: Dispatch) -> None:
        for index in dispatch.open:
            slot = dispatch.first_slot + index
            if total := self.shared.total[slot]:
                job_id = dispatch.claimed_jobs[index].id
                self.progress[job_id] = (dispatch.claim, self.shared.done[slot], total - 1)
