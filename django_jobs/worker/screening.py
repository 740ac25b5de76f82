"""Between a claim and the children: picking out the claimed jobs that must not start here now."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from operator import attrgetter
from time import monotonic_ns

from django_jobs.api import registry
from django_jobs.concurrency import starts
from django_jobs.concurrency.admission import START_WITHIN
from django_jobs.engine import record, refusals
from django_jobs.models import Job, Worker
from django_jobs.store.claims import ClaimedJob
from django_jobs.store.crashes import SUSPECT_FROM
from django_jobs.store.outcomes import NO_ROOM, UNSTARTED, Kind, Outcome, Report
from django_jobs.worker.pool import Pool
from django_jobs.worker.shared_memory import SECOND
from django_jobs.workflows import batches

# For a job that has to let others go first.
STANDS_BACK = Outcome(Kind.UNSTARTED, delay=0.5)
# How far into its queue a crashed job looks for others that have waited longer.
LOOK_AHEAD = 100


class Screen:
    def __init__(self, pool: Pool, worker: Worker) -> None:
        self.pool, self.worker = pool, worker
        # When the last job that stood back is due again.
        self.standing_back_until = 0

    def assign(self, claim: int, jobs: Sequence[ClaimedJob], start_by: int) -> None:
        """Give the pool the jobs that may start, and put the others back.

        `start_by` is the pool's `in_touch_until` from before the claim. If this worker freezes
        until others have taken the jobs, they must not start here as well.
        """
        # Putting back a member of a failed batch cancels it.
        jobs = self._without(claim, jobs, dict.fromkeys(batches.must_not_start(jobs), UNSTARTED))
        # The supervisor needs a job's options, even if a child on newer code could run it.
        if unknown := {
            name for name in set(map(attrgetter("name"), jobs)) if not registry.find(name)
        }:
            refused = {job.id: refusals.unknown(job.name) for job in jobs if job.name in unknown}
            jobs = self._without(claim, jobs, refused)
        if any(map(attrgetter("crashes"), jobs)):
            jobs = self._isolate(claim, jobs)
        if any(map(attrgetter("limit_hash"), jobs)):
            start_by = min(start_by, monotonic_ns() + int(START_WITHIN.total_seconds() * SECOND))
            jobs = self._without(claim, jobs, dict.fromkeys(starts.without_room(jobs), NO_ROOM))
        self.pool.assign(claim, jobs, start_by)

    def _without(
        self, claim: int, jobs: Sequence[ClaimedJob], refused: Mapping[int, Outcome]
    ) -> Sequence[ClaimedJob]:
        if not refused:
            return jobs
        self.pool.report(_reports(claim, refused))
        return [job for job in jobs if job.id not in refused]

    def _isolate(self, claim: int, jobs: Sequence[ClaimedJob]) -> list[ClaimedJob]:
        """Keep the jobs that can start at once, with one suspect at most. See `store.crashes`.

        The others are back in the table before any starts, since it may kill this worker at once.
        """
        held = Job.objects.filter(state="running", worker=self.worker.pk).exclude(claim=claim)
        has_suspect = held.filter(crashes__gte=SUSPECT_FROM).exists()
        free = self.pool.free_threads()
        kept: list[ClaimedJob] = []
        refused: dict[int, Outcome] = {}
        for job in sorted(jobs, key=_has_crashed_its_process):
            is_suspect = job.crashes >= SUSPECT_FROM
            if len(kept) >= free:
                refused[job.id] = STANDS_BACK if _has_crashed_its_process(job) else UNSTARTED
            elif (is_suspect and has_suspect) or _is_ahead_of_its_turn(job):
                refused[job.id] = STANDS_BACK
            else:
                kept.append(job)
                has_suspect = has_suspect or is_suspect
        if STANDS_BACK in refused.values():
            self.standing_back_until = monotonic_ns() + int(STANDS_BACK.delay * SECOND)
        if refused:
            self.pool.report(record.record(_reports(claim, refused), self.worker.name).deferred)
        return kept


def _has_crashed_its_process(job: ClaimedJob) -> bool:
    return bool(job.crashes and job.solo)


def _is_ahead_of_its_turn(job: ClaimedJob) -> bool:
    """A crash costs a process its start-up, so the job goes behind those that were waiting then."""
    if not _has_crashed_its_process(job):
        return False
    rivals = Job.objects.filter(
        state="queued", queue_name=job.queue_name, priority_rank=job.priority_rank
    )
    crashed_at = Job.objects.filter(pk=job.id).values_list("run_after", flat=True).first()
    first = rivals.order_by("group_hash", "id").values_list("crashes", "run_after")[:LOOK_AHEAD]
    return any(not crashes and crashed_at and due <= crashed_at for crashes, due in first)


def _reports(claim: int, outcomes: Mapping[int, Outcome]) -> list[Report]:
    now = monotonic_ns()
    return [Report(job_id, claim, 0, now, outcome) for job_id, outcome in outcomes.items()]
