"""Counts, workers, queues and failures."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import QuerySet

from django_jobs.api import registry
from django_jobs.db import clock
from django_jobs.models import Job, PausedQueue, State
from django_jobs.monitoring import counting
from django_jobs.monitoring.workers import WorkerStatus, worker_statuses

CAP = 50_000
# Higher, since a group beyond it would not show at all.
MOST_FAILURES = 250_000


class Count(int):
    """A number of jobs. Unless it is `exact`, there are at least that many."""

    exact = True

    @classmethod
    def of(cls, found: int, cap: int, exact: bool = True) -> Count:
        count = cls(min(found, cap))
        count.exact = exact and found <= cap
        return count

    @property
    def text(self) -> str:
        return f"{self:,}" if self.exact else f"{self:,}+"

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class QueueStatus:
    name: str
    depth: Count
    running: int
    oldest_wait: float
    paused: bool
    served: bool


@dataclass(frozen=True)
class FailureGroup:
    name: str
    cause: str
    count: Count
    first_at: datetime
    last_at: datetime
    last_id: int
    last_error: str


def count(rows: QuerySet[Any]) -> Count:
    return Count.of(rows.order_by().values("pk")[: CAP + 1].count(), CAP)


def counts() -> dict[str, Count]:
    found = {state: counting.count(state, CAP + 1) for state in State.values if state != "done"}
    most = CAP + 1 + found["failed"] + found["cancelled"]
    found["done"], ended = counting.count_done(most)
    return {
        state: Count.of(found[state], CAP, exact=state != "done" or ended < most)
        for state in State.values
    }


def queues(
    workers: Sequence[WorkerStatus] | None = None, names: Iterable[str] | None = None
) -> list[QueueStatus]:
    staff = worker_statuses() if workers is None else workers
    paused = set(PausedQueue.objects.values_list("name", flat=True))
    running, waiting = _running("queue_name"), set(counting.queue_names("queued"))
    if names is None:
        names = registry.queue_names().union(
            *(paused, running, waiting),
            *map(counting.queue_names, ("scheduled", "blocked")),
            *(worker.queue_names for worker in staff if worker.alive),
        )
    # Many deep queues share the time that a few would take.
    cap = min(CAP, max(2 * CAP // (len(waiting) or 1) // 1000, 1) * 1000)
    found = []
    for name in sorted(names):
        servers = [worker for worker in staff if worker.serves(name)]
        depth = counting.count("queued", cap + 1, name) if name in waiting else 0
        has_room = name not in paused and any(w.running < w.slots for w in servers)
        wait = _oldest_wait(name, has_room) if depth else 0
        found.append(
            QueueStatus(
                name, Count.of(depth, cap), running[name], wait, name in paused, bool(servers)
            )
        )
    return found


def failures(limit: int = 100) -> list[FailureGroup]:
    groups = sorted(
        counting.failure_groups(MOST_FAILURES), key=lambda group: group[4:], reverse=True
    )
    exact = sum(group[2] for group in groups) < MOST_FAILURES
    latest = Job.objects.filter(pk__in=[group[5] for group in groups[:limit]])
    errors = dict(latest.values_list("pk", "last_error"))
    return [
        FailureGroup(name, cause, Count.of(size, size, exact), first, last, pk, errors.get(pk, ""))
        for name, cause, size, first, last, pk in groups[:limit]
    ]


def _running(column: str) -> Counter[Any]:
    return Counter(Job.objects.filter(state="running").values_list(column, flat=True))


def _oldest_wait(queue_name: str, has_room: bool) -> float:
    # Where a worker has room, a job with a key or a limit was waiting for that, and is let go now.
    dues = (due for due, gated in counting.front(queue_name) if not (gated and has_room))
    now = clock.now()
    return max((now - min(dues, default=now)).total_seconds(), 0)
