"""Between a claim and the children: picking out the claimed jobs that must not start here now.

A claim is one statement that takes whatever is queued. What it cannot know is checked here: that
the job's batch has not stopped, that this code has the job, that its limit still has room, and that
a job which has crashed a process runs apart from others. The jobs that fail a check go straight to
the recorder, which puts them back.
"""

import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from time import monotonic_ns

from django_jobs.api import registry
from django_jobs.api.registry import has_one_attempt
from django_jobs.concurrency import starts
from django_jobs.concurrency.admission import START_WITHIN
from django_jobs.engine import cannot_start, record
from django_jobs.models import Job, Worker
from django_jobs.store import claims, reservations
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
# Seconds to keep looking for a doubtful claim's jobs once the database answers again. A statement
# that was still under way has ended by then.
DOUBT_FOR = 5
# A claim that took longer than this has used up too much of the time in which its jobs must start.
# Renewing that time after every claim would cost a tenth of the benchmark's "queries at a rate".
SLOW_CLAIM = SECOND // 10


class Screen:
    def __init__(self, pool: Pool, worker: Worker) -> None:
        self.pool, self.worker = pool, worker
        # When the last job that stood back is due again.
        self.standing_back_until = 0
        # The latest claims that left their limits plenty of places.
        self.ample_claims: deque[int] = deque(maxlen=100)
        # Claims that failed, and may yet have been committed, with when to stop looking for them.
        self._doubtful: dict[int, float] = {}

    @property
    def has_doubts(self) -> bool:
        return bool(self._doubtful)

    def claim(
        self, take: Callable[[int], list[ClaimedJob]], has_room: bool = False
    ) -> tuple[int, list[ClaimedJob]]:
        """Call `take` with a new claim's number, and see to its jobs. Returns the number and them.

        With `has_room`, `take` has itself checked that their limits let them start.
        """
        # If this worker freezes until others have taken the jobs, they must not start here too.
        began, start_by = monotonic_ns(), self.pool.in_touch_until
        claim = reservations.new_reservation() if self.pool.reserves else claims.new_claim()
        try:
            if jobs := take(claim):
                self._assign(claim, jobs, began, start_by, has_room)
        except BaseException:
            self._doubtful[claim] = float("inf")
            raise
        return claim, jobs

    def release_doubtful(self) -> None:
        """Put back the jobs of claims that were committed although their answer was lost."""
        if not (doubtful := dict(self._doubtful)):
            return
        found, now = claims.held_under(doubtful), time.monotonic()
        if found:
            self.pool.report([Report(job_id, claim, 0, 0, UNSTARTED) for job_id, claim in found])
        for claim, until in doubtful.items():
            if until > now and all(claim != held for _, held in found):
                self._doubtful[claim] = min(until, now + DOUBT_FOR)
            else:
                del self._doubtful[claim]

    def _assign(
        self, claim: int, jobs: Sequence[ClaimedJob], began: int, start_by: int, has_room: bool
    ) -> None:
        """Give the pool the jobs that may start, and put the others back."""
        # Putting back a member of a failed batch cancels it.
        jobs = self._without(claim, jobs, dict.fromkeys(batches.must_not_start(jobs), UNSTARTED))
        # The supervisor needs a job's options, even if a child on newer code could run it.
        names = set(map(attrgetter("name"), jobs))
        if unknown := {name for name in names if not registry.find(name)}:
            refused = {
                job.id: cannot_start.unknown(job.name) for job in jobs if job.name in unknown
            }
            jobs = self._without(claim, jobs, refused)
        if any(map(attrgetter("crashes"), jobs)):
            jobs = self._isolate(claim, jobs)
        if any(map(attrgetter("limit_hash"), jobs)):
            if monotonic_ns() - began > SLOW_CLAIM:
                began = monotonic_ns()
                starts.renew(jobs)
            start_by = min(start_by, began + int(START_WITHIN.total_seconds() * SECOND))
            if not has_room:
                jobs = self._with_room(claim, jobs)
        kept = len(jobs)
        if kept > 1 and any(map(has_one_attempt, names)) and not reservations.is_reservation(claim):
            kept = self.pool.room_for(jobs)
        # A claim that was sized for other jobs can bring hundreds with one attempt. All that are
        # still claimed would fail if the first of them killed this worker.
        self._put_back_now(claim, {job.id: UNSTARTED for job in jobs[kept:]})
        self.pool.assign(claim, jobs[:kept], start_by)
        if kept < len(jobs):
            self.pool.note_surplus(jobs, kept)

    def _with_room(self, claim: int, jobs: Sequence[ClaimedJob]) -> Sequence[ClaimedJob]:
        verdict = starts.check(jobs)
        if verdict.has_spare_places:
            self.ample_claims.append(claim)
        return self._without(claim, jobs, dict.fromkeys(verdict.refused, NO_ROOM))

    def _put_back_now(self, claim: int, refused: Mapping[int, Outcome]) -> None:
        if refused:
            self.pool.report(record.record(_reports(claim, refused), self.worker.name).deferred)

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
        self._put_back_now(claim, refused)
        # Counted from after the write, like the delay itself, or a burst could end in between.
        if STANDS_BACK in refused.values():
            self.standing_back_until = monotonic_ns() + int(STANDS_BACK.delay * SECOND)
        return kept


def _has_crashed_its_process(job: ClaimedJob) -> bool:
    return bool(job.crashes and job.solo)


def _is_ahead_of_its_turn(job: ClaimedJob) -> bool:
    """Whether a job that crashed its process should let older jobs of its queue go first.

    Each crash costs a process's start-up, which those jobs would otherwise wait for every time.
    """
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
