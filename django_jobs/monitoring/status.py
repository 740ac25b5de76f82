"""How many jobs are in each state, and how each queue stands."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import QuerySet

from django_jobs.api import registry
from django_jobs.db import clock
from django_jobs.models import Job, PausedQueue, State
from django_jobs.models.states import Stage
from django_jobs.monitoring import counting
from django_jobs.monitoring.counting import Count, Retries
from django_jobs.monitoring.workers import WorkerStatus, worker_statuses

CAP = 50_000
_WAITING = ("queued", "blocked", "scheduled")


@dataclass(frozen=True, kw_only=True)
class QueueStatus:
    name: str
    # The jobs that are ready for a worker, and the seconds that the oldest of them has waited.
    depth: Count
    oldest_wait: float
    running: int
    paused: bool
    served: bool
    # The jobs that wait for a key, a limit or their chain, and the longest wait for the first two.
    blocked: Count
    key_wait: float
    limit_wait: float
    # The jobs that wait for a time or a signal, and those of them that wait for another attempt.
    scheduled: Count
    retrying: Count
    retry_wait: float

    @property
    def due(self) -> Count:
        """The jobs that would have started by now if nothing stood in their way."""
        return Count.of(self.depth + self.blocked, exact=self.depth.exact and self.blocked.exact)

    @property
    def longest_wait(self) -> float:
        return max(self.oldest_wait, self.key_wait, self.limit_wait, self.retry_wait)


def count(rows: QuerySet[Any]) -> Count:
    return Count.of(rows.order_by().values("pk")[: CAP + 1].count(), CAP)


def count_in(state: str) -> Count:
    """Not for done jobs, which are not in the index."""
    return Count.of(counting.count(state, CAP + 1)[0], CAP)


def counts() -> dict[str, Count]:
    found = {state: count_in(state) for state in State.values if state != "done"}
    most = CAP + 1 + found["failed"] + found["cancelled"]
    done, ended = counting.count_done(most)
    if done <= CAP and ended == most:
        # After a storm of failures, the done jobs are at the other end.
        done = max(done, counting.count_done(CAP + 1, is_from_oldest=True)[0])
    found["done"] = Count.of(done, CAP, exact=ended < most)
    return {state: found[state] for state in State.values}


def queue_names() -> list[str]:
    """The queues that the project names, that are paused, or that have unfinished jobs."""
    used = [name for state in (*_WAITING, "running") for name in counting.queue_names(state)]
    paused = PausedQueue.objects.values_list("name", flat=True)
    return sorted(registry.queue_names().union(used, paused))


def queues(
    workers: Sequence[WorkerStatus] | None = None, names: Iterable[str] | None = None
) -> list[QueueStatus]:
    workers = worker_statuses() if workers is None else workers
    paused = set(PausedQueue.objects.values_list("name", flat=True))
    running = Counter(Job.objects.filter(state="running").values_list("queue_name", flat=True))
    used = {state: set(counting.queue_names(state)) for state in _WAITING}
    if names is None:
        served = (worker.queue_names for worker in workers if worker.alive)
        names = registry.queue_names().union(paused, running, *used.values(), *served)
    # Many deep queues share the time that a few would take.
    cap = min(CAP, max(2 * CAP // (sum(map(len, used.values())) or 1) // 1000, 1) * 1000)
    retries = counting.retries() if used["scheduled"] else []
    return [
        _queue(
            name,
            states=[state for state in _WAITING if name in used[state]],
            cap=cap,
            running=running[name],
            paused=name in paused,
            servers=[worker for worker in workers if worker.serves(name)],
            retries=[each for each in retries if each.queue_name == name],
        )
        for name in sorted(names)
    ]


def _queue(
    name: str,
    *,
    states: Collection[str],
    cap: int,
    running: int,
    paused: bool,
    servers: Sequence[WorkerStatus],
    retries: Sequence[Retries],
) -> QueueStatus:
    sizes = dict.fromkeys(_WAITING, Count(0))
    dues: dict[str, list[tuple[datetime, int]]] = {"queued": [], "blocked": []}
    for state in states:
        found, first_id = counting.count(state, cap + 1, name)
        sizes[state] = Count.of(found, cap)
        if first_id and state in dues:
            dues[state] += counting.longest_waiting(state, name, first_id)
    if sizes["blocked"] > len(dues["blocked"]):
        dues["blocked"] += counting.longest_blocked(name, cap // 5)
    # Where a worker has room, a queued job with a key or a limit has spent its wait on those.
    has_room = not paused and any(worker.running < worker.slots for worker in servers)
    return QueueStatus(
        name=name,
        depth=sizes["queued"],
        oldest_wait=_since(due for due, stage in dues["queued"] if not (stage and has_room)),
        running=running,
        paused=paused,
        served=bool(servers),
        blocked=sizes["blocked"],
        key_wait=_since(due for due, stage in dues["blocked"] if stage == Stage.WAITS_FOR_KEY),
        limit_wait=_since(due for due, stage in dues["blocked"] if stage == Stage.WAITS_FOR_LIMIT),
        scheduled=sizes["scheduled"],
        retrying=Count.of(sum(r.jobs for r in retries), exact=all(r.jobs.exact for r in retries)),
        retry_wait=_since(each.started_at for each in retries),
    )


def _since(moments: Iterable[datetime]) -> float:
    now = clock.now()
    return max((now - min(moments, default=now)).total_seconds(), 0)
