"""The supervisor's account of one child: what it was given, what it runs and what has ended."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from time import monotonic_ns
from typing import NamedTuple

from django_jobs.engine.execute import log_failure
from django_jobs.engine.liveness import START_LEASE
from django_jobs.store.claims import ClaimedJob
from django_jobs.store.outcomes import DONE, UNSTARTED, Kind, Outcome, Report
from django_jobs.store.steps import ProgressById
from django_jobs.worker.prefetch import BUDGET, LOW
from django_jobs.worker.process import Process
from django_jobs.worker.shared_memory import BLOCK

SECOND = 1_000_000_000
# A child starts a job within this time or never, so it can be taken back without a word.
LEASE = int(START_LEASE * SECOND)
MARGIN = SECOND // 50


@dataclass(eq=False)
class Dispatch:
    first_slot: int
    claim: int
    claimed_jobs: Sequence[ClaimedJob]
    costs: Sequence[int]
    start_by: int
    open: list[int]


class Running(NamedTuple):
    slot: int
    claim: int
    claimed: ClaimedJob
    started: int


class Assignments:
    def __init__(self, process: Process, threads: int, is_spare: bool = False) -> None:
        self.process, self.shared = process, process.shared
        self.threads = threads
        # A spare child has one thread, and runs only the jobs that must run alone.
        self.is_spare = is_spare
        # A retired child gets no more jobs. Once it has none, it is dismissed: told to exit.
        self.is_retired = self.is_dismissed = False
        # It has yet to get to jobs that were taken back, so new ones would only lapse too.
        self.is_behind = False
        self.has_loaded = self.has_worked = False
        self.last_busy = monotonic_ns()
        self.kill_at: int | None = None
        self.was_killed = False

        self.dispatches: list[Dispatch] = []
        self.running: list[Running] = []
        self.open = self.load = 0
        self.stopping: dict[int, Outcome] = {}
        # Outcomes of stopped jobs. A retry must not start while anything of theirs may still run.
        self.withheld: list[Report] = []
        self.progress: ProgressById = {}
        self._free_blocks = list(range(0, self.shared.slots, BLOCK))

    @property
    def accepts(self) -> bool:
        is_able = self.process.is_ready and not (self.is_retired or self.is_behind)
        return is_able and bool(self._free_blocks)

    @property
    def free_threads(self) -> int:
        return max(self.threads - self.open, 0)

    @property
    def room(self) -> int:
        return max(self.threads * BUDGET - self.load, 0)

    @property
    def ample_for(self) -> int:
        return max(self.load // self.threads - LOW, 0)

    def give(
        self, claim: int, claimed_jobs: Sequence[ClaimedJob], costs: Sequence[int], good_until: int
    ) -> None:
        self.last_busy = monotonic_ns()
        first_slot, start_by = self._free_blocks.pop(), min(self.last_busy + LEASE, good_until)
        # Plain tuples cross the pipe 4 µs faster each, a third of the benchmark's empty job.
        self.process.send("run", first_slot, claim, start_by, list(map(tuple, claimed_jobs)))
        indexes = list(range(len(claimed_jobs)))
        self.dispatches.append(Dispatch(first_slot, claim, claimed_jobs, costs, start_by, indexes))
        self.open += len(claimed_jobs)
        self.load += sum(costs)
        self.has_worked = True

    def stop(self, job: Running, reason: Outcome, patience: float) -> None:
        """Raise in the job, and have the process killed if that has not worked in time."""
        if job.slot not in self.stopping:
            self.stopping[job.slot] = reason
            self.process.send("stop", job.slot, reason)
        self.is_retired = True
        self._kill_within(patience)

    def dismiss(self, patience: float) -> None:
        """Let it exit by itself, so that its exit handlers run, such as Sentry's last upload."""
        if self.withheld:
            self.process.kill_subprocesses()
        self.process.send("exit")
        self.is_retired = self.is_dismissed = True
        self._kill_within(patience)

    def collect(self, is_dead: bool = False) -> list[Report]:
        """Read the board, and return the outcomes that are new."""
        now, reports = monotonic_ns(), []
        self.running, self.open, self.load, self.is_behind = [], 0, 0, False
        for dispatch in self.dispatches[:]:
            reports += self._collect(dispatch, now, is_dead or now > dispatch.start_by + MARGIN)
        if self.open:
            self.last_busy = now
        return reports

    def account_for_death(self, how: str, stacks: str) -> list[Report]:
        reports, now = self.collect(is_dead=True), monotonic_ns()
        for job in self.running:
            outcome = self.stopping.get(job.slot) or self._blame(how)
            outcome = outcome._replace(traceback=stacks)
            job_id, name = job.claimed.id, job.claimed.name
            if outcome.kind is not Kind.INTERRUPTED:
                log_failure(name, job_id, job.claimed.attempt, outcome)
            reports.append(Report(job_id, job.claim, job.started, now, outcome, name))
        return reports + self.withheld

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

    def _collect(self, dispatch: Dispatch, now: int, has_lapsed: bool) -> list[Report]:
        first, claim, claimed_jobs = dispatch.first_slot, dispatch.claim, dispatch.claimed_jobs
        span = slice(first, first + len(claimed_jobs))
        ended, started = self.shared.ended[span].tolist(), self.shared.started[span].tolist()
        if any(self.shared.total[span]):
            self._note_progress(dispatch)
        outcomes, still_open = self.process.outcomes, []
        reports: list[Report] = []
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
                )
                stopped = self.stopping.pop(first + index, None)
                (self.withheld if stopped else reports).append(tuple.__new__(Report, values))
            elif end < 0 or (has_lapsed and not started[index]):
                self.stopping.pop(first + index, None)
                reports.append(Report(claimed_jobs[index].id, claim, 0, now, UNSTARTED))
            else:
                still_open.append(index)
                if started[index]:
                    self.running.append(
                        Running(first + index, claim, claimed_jobs[index], started[index])
                    )
                    self.load += max(min(now - started[index], BUDGET) - dispatch.costs[index], 0)
        dispatch.open = still_open
        self.open += len(still_open)
        self.load += sum(map(dispatch.costs.__getitem__, still_open))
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
