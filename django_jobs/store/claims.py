"""Taking queued jobs."""

from __future__ import annotations

import secrets
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from datetime import datetime
from operator import attrgetter
from typing import Any, NamedTuple

from django_jobs.db import clock
from django_jobs.db.base import NextJob
from django_jobs.db.connection import CHUNK_BYTES
from django_jobs.db.dialects import dialect
from django_jobs.models import Job
from django_jobs.store import rows

LAST_RANK = 100
# A claim is split over queues only as far as each can give this many.
SHARE = 16


class ClaimedJob(NamedTuple):
    """What it takes to run a claimed job. Its moments are for `clock.read`."""

    priority_rank: int
    id: int
    name: str
    payload: str
    attempt: int
    enqueued_at: Any
    run_after: Any
    uncharged_starts: int
    stage: int
    batch_id: int | None
    chain_id: int | None
    solo: bool
    queue_name: str
    crashes: int
    # It ran before a retry by hand or a workflow's wait, so it may have saved steps.
    was_started: bool

    @property
    def is_linked(self) -> bool:
        """Whether other jobs may be waiting for this one to end."""
        return bool(self.stage or self.batch_id or self.chain_id)


def new_claim() -> int:
    return secrets.randbits(63)


class QueueCursor:
    """Where the ready jobs were when we last looked, and when the next waiting one wakes."""

    def __init__(
        self, order: Sequence[str] = (), serves: Callable[[str], bool] = lambda name: True
    ) -> None:
        """With `order`, only those queues, and strictly in that order. Else by priority and age."""
        self.order = {name: place for place, name in enumerate(order)}
        self.serves = self.order.__contains__ if order else serves
        self.next_jobs: list[NextJob] = []
        self.wake_at: datetime | None = None
        self._queues_compete = False
        self._seen = set(order)

    def poll(self) -> None:
        next_jobs, wakes = dialect().poll()
        self.next_jobs = sorted(
            (next_job for next_job in next_jobs if self.serves(next_job.queue_name)),
            key=lambda next_job: (self.order.get(next_job.queue_name), next_job),
        )
        self._seen.update(next_job.queue_name for next_job in self.next_jobs)
        self._queues_compete = len(self.next_jobs) > 1 and not self.order
        self.wake_at = min((clock.read(at) for at in wakes if at is not None), default=None)

    @property
    def is_due(self) -> bool:
        """Whether a job or a timer is waiting for `waking.advance`."""
        return self.wake_at is not None and self.wake_at <= clock.now()

    def guess(self) -> bool:
        """In place of a look, assume that there is a job in the only queue that has had any."""
        if len(self._seen) != 1 or not dialect().writes_alone:
            return False
        self.next_jobs = [NextJob(-LAST_RANK, 0, *self._seen)]
        return True

    def claim(self, count: int, claim: int, worker_id: int | None) -> list[ClaimedJob]:
        """Take up to `count` of the jobs that come first. Look again once no heads are left."""
        while self.next_jobs:
            rank = last_rank = self.next_jobs[0].priority_rank
            if self._queues_compete:
                # Equal queues go together, which keeps a large claim on few pages of the table.
                next_jobs = [
                    h for h in self.next_jobs[: count // SHARE or 1] if h.priority_rank == rank
                ]
            else:
                next_jobs, last_rank = self.next_jobs[:1], LAST_RANK
            each, marks = count // len(next_jobs), (claim, worker_id, clock.now())
            claimed_jobs = sorted(
                map(ClaimedJob._make, dialect().claim(next_jobs, last_rank, each, marks))
            )
            counts, last = (
                Counter(map(attrgetter("queue_name"), claimed_jobs)),
                {t.queue_name: t for t in claimed_jobs},
            )
            self.next_jobs[: len(next_jobs)] = [
                NextJob(claimed.priority_rank, claimed.id, name)
                for name, claimed in last.items()
                if counts[name] == each
            ]
            if claimed_jobs:
                if sum(len(claimed.payload) for claimed in claimed_jobs) >= CHUNK_BYTES:
                    # It was cut short, so a queue that gave fewer jobs may still have more.
                    self.next_jobs = []
                elif self._queues_compete:
                    # Only a new look can tell which priority comes after this one.
                    self.next_jobs = sorted(
                        next_job for next_job in self.next_jobs if next_job.priority_rank == rank
                    )
                return claimed_jobs
        return []


def unwanted(held: set[tuple[int, int]], worker_id: int) -> set[tuple[int, int]]:
    """Of these ids and claims of running jobs, those that are cancelled or no longer ours."""
    found = rows.select("id, claim, stop_request, state, worker_id", {job_id for job_id, _ in held})
    wanted = {(job_id, claim) for job_id, claim, stop_request, *_ in found if not stop_request}
    # An atomic job is done while it still runs its on_commit callbacks.
    done = {job_id for job_id, *_, state, worker in found if (state, worker) == ("done", worker_id)}
    return {(job_id, claim) for job_id, claim in held - wanted if job_id not in done}


def held_under(claims: Collection[int]) -> list[tuple[int, Any]]:
    """The id and claim of each running job that has one of these claims."""
    return list(Job.objects.filter(state="running", claim__in=claims).values_list("id", "claim"))
