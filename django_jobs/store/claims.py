"""Taking queued jobs.

A poll finds the next job of each queue, and claims then walk the index from there. Where groups
share a queue and a priority, a claim takes a share from each of them instead. If one claim has room
for all of them, the next continues from where each has got to.
"""

import secrets
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import groupby, takewhile, zip_longest
from operator import attrgetter
from typing import Any, NamedTuple

from django_jobs.db import clock
from django_jobs.db.base import Group, Line, Marks, NextJob
from django_jobs.db.connection import CHUNK_BYTES
from django_jobs.db.dialects import dialect
from django_jobs.models import Job
from django_jobs.store import rows
from django_jobs.store.fairness import Rotation
from django_jobs.store.floors import Poller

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
    # None for the usual job, which was due when it was enqueued. A moment is slow to send.
    enqueued_if_other: Any
    run_after: Any
    # The job's snoozes and refunds together.
    uncharged_starts: int
    stage: int
    batch_id: int | None
    chain_id: int | None
    solo: bool
    queue_name: str
    crashes: int
    # It ran before a retry by hand or a workflow's wait, so it may have saved steps.
    was_started: bool
    group_hash: int
    limit_hash: str | None

    @property
    def enqueued_at(self) -> Any:
        return self.enqueued_if_other or self.run_after

    @property
    def is_linked(self) -> bool:
        """Whether other jobs may be waiting for this one to end."""
        return bool(self.stage or self.batch_id or self.chain_id)


def new_claim() -> int:
    return secrets.randbits(63)


class QueueCursor:
    """Where the queued jobs were at the last poll, and when the next waiting job is due."""

    def __init__(
        self, order: Sequence[str] = (), serves: Callable[[str], bool] = lambda name: True
    ) -> None:
        """With `order`, only those queues, and strictly in that order. Else by priority and age."""
        self.order = {name: place for place, name in enumerate(order)}
        self.serves = self.order.__contains__ if order else serves
        # The next job of each queue, the most deserving first. Poll again once none is left.
        self.next_jobs: list[NextJob] = []
        self.wake_at: datetime | None = None
        self.poller = Poller()
        self._queues_compete = False
        self._seen = set(order)
        self._has_seen_groups = False
        self._rotations: dict[tuple[str, int], Rotation] = {}
        # All the groups of the first queue, if each gave its full share to the last claim.
        self._busy_groups: list[Group] = []
        # For each rotation, how many jobs like its last would take up half of a claim's bytes.
        self._most_in_a_turn: dict[tuple[str, int], int] = {}

    def poll(self, is_full: bool = True) -> None:
        """Find each queue's next job. Unless `is_full`, an old job may be missed: see `floors`."""
        next_jobs, wakes = self.poller.poll(self.serves, is_full)
        self.next_jobs = sorted(
            (next_job for next_job in next_jobs if self.serves(next_job.queue_name)),
            key=lambda next_job: (self.order.get(next_job.queue_name), next_job),
        )
        self._busy_groups = []
        self._seen.update(next_job.queue_name for next_job in self.next_jobs)
        self._has_seen_groups |= any(next_job.last_group for next_job in self.next_jobs)
        self._queues_compete = len(self.next_jobs) > 1 and not self.order
        self.wake_at = min((clock.read(at) for at in wakes if at is not None), default=None)

    @property
    def is_due(self) -> bool:
        """Whether a job or a timer is waiting to be promoted."""
        return self.wake_at is not None and self.wake_at <= clock.now()

    def guess(self) -> bool:
        """In place of a poll, assume that there is a job in the only queue that has had any.

        It saves a round trip, which is a tenth of the benchmark's start delay.
        """
        if len(self._seen) != 1 or self._has_seen_groups or not dialect().writes_alone:
            return False
        if self.poller.floor:
            # The claim would visit every dead row that the floor lets a poll pass over.
            return False
        self.next_jobs = [NextJob(-LAST_RANK, 0, next(iter(self._seen)))]
        return True

    def claim(self, count: int, claim: int, worker_id: int | None) -> list[ClaimedJob]:
        """Take up to `count` of the jobs that come first."""
        while self.next_jobs:
            marks = Marks(claim, worker_id, clock.now())
            if self.next_jobs[0].last_group:
                return self._claim_in_turns(count, marks)
            if claimed_jobs := self._claim_oldest(count, marks):
                return claimed_jobs
        return []

    def _claim_oldest(self, count: int, marks: Marks) -> list[ClaimedJob]:
        """Claim from the first queue, or the first few that are equal, and move past those jobs."""
        rank = self.next_jobs[0].priority_rank
        # Only a poll can tell what comes after this priority, if other queues or groups might.
        needs_poll = self._queues_compete or self._has_seen_groups
        # Equal queues go together, which keeps a large claim on few pages of the table.
        queues = list(
            takewhile(
                lambda next_job: next_job.priority_rank == rank and not next_job.last_group,
                self.next_jobs[: (count // SHARE or 1) if self._queues_compete else 1],
            )
        )
        each = count // len(queues)
        found = dialect().claim(queues, rank if needs_poll else LAST_RANK, each, marks)
        claimed_jobs = in_order(found)

        self.next_jobs[: len(queues)] = [
            NextJob(taken[-1].priority_rank, taken[-1].id, name)
            for name, taken in by_queue(claimed_jobs).items()
            if len(taken) == each
        ]
        if any(map(attrgetter("group_hash"), claimed_jobs)):
            self._has_seen_groups, self.next_jobs = True, []
        elif _size(claimed_jobs) >= CHUNK_BYTES:
            # It was cut short, so a queue that gave fewer jobs may still have more.
            self.next_jobs = []
        elif self._queues_compete and claimed_jobs:
            self.next_jobs = sorted(job for job in self.next_jobs if job.priority_rank == rank)
        elif self.order and needs_poll and len(claimed_jobs) < each:
            # This queue's lower priorities come before the next queue.
            self.next_jobs = []
        return claimed_jobs

    def _claim_in_turns(self, count: int, marks: Marks) -> list[ClaimedJob]:
        """Claim an equal share from each of the first queue's next groups, and interleave them."""
        first, self.next_jobs = self.next_jobs[0], []
        rank, queue_name = first.priority_rank, first.queue_name
        # Short-lived workers would all serve the same few groups if each began at the start.
        start = Rotation(secrets.randbits(63) if marks.worker_id else None)
        rotation = replace(self._rotations.setdefault((queue_name, rank), start))
        count = min(count, self._most_in_a_turn.get((queue_name, rank), count))
        groups, each = self._next_turn(first, rotation, count)
        found = in_order(
            dialect().claim_groups(queue_name, rank, groups, each, marks) if groups else []
        )
        if size := _size(found):
            self._most_in_a_turn[queue_name, rank] = max(len(found) * CHUNK_BYTES // (2 * size), 1)
        # A turn that large payloads may have cut short is taken again, with fewer jobs.
        if size < CHUNK_BYTES or len(groups) == 1:
            self._rotations[queue_name, rank] = rotation
        by_group: dict[int, list[ClaimedJob]] = {group.hash: [] for group in groups}
        for claimed in found:
            by_group[claimed.group_hash].append(claimed)
        # Only a turn that has room for every group takes several jobs of each. Going on without
        # looking for the groups again is worth a tenth of the benchmark's "ten groups".
        if each > 1 and len(found) == each * len(groups) > 0 and not self._queues_compete:
            self.next_jobs = [first]
            self._busy_groups = [Group(group, taken[-1].id) for group, taken in by_group.items()]
        return [claimed for turn in zip_longest(*by_group.values()) for claimed in turn if claimed]

    def _next_turn(self, first: NextJob, rotation: Rotation, count: int) -> tuple[list[Group], int]:
        """The groups that share the next `count` jobs, and how many each of them gives."""
        if 0 < len(self._busy_groups) <= count:
            return self._busy_groups, count // len(self._busy_groups)
        sql = dialect()
        find = partial(sql.groups, Line.of_queue(first.queue_name, first.priority_rank))
        return rotation.next_turn(find, count, sql.most_groups)


def _size(claimed_jobs: Iterable[ClaimedJob]) -> int:
    return sum(map(len, map(attrgetter("payload"), claimed_jobs)))


def by_queue(claimed_jobs: Iterable[ClaimedJob]) -> dict[str, list[ClaimedJob]]:
    queues: dict[str, list[ClaimedJob]] = {}
    for name, neighbours in groupby(claimed_jobs, attrgetter("queue_name")):
        queues.setdefault(name, []).extend(neighbours)
    return queues


def in_order(found: list[Any]) -> list[ClaimedJob]:
    """The jobs of the rows that a claim has returned, by priority and then by id."""
    return list(map(partial(tuple.__new__, ClaimedJob), sorted(found)))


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
