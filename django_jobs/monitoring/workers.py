"""What each worker is doing, for health checks, the status, the metrics and the admin.

A worker publishes its own state with each heartbeat. One that has stopped sending heartbeats is
"silent", whatever it said last.
"""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta

from django_jobs.db import clock
from django_jobs.engine.liveness import DEAD_AFTER
from django_jobs.models import Job, Worker
from django_jobs.models.fields import to_utc
from django_jobs.models.workers import WorkerState

SILENT = "silent"
STATES = (*WorkerState.values, SILENT)
# Seconds. A worker that is stuck for longer has failed to mend itself, which is worth an alert.
LASTING_STALL = 60


@dataclass(frozen=True)
class WorkerStatus:
    id: int
    name: str
    queue_names: list[str]
    processes: int
    threads: int
    started_at: datetime
    heartbeat_at: datetime
    alive: bool
    restart_requested: bool
    running: int
    # One of STATES, why if it is draining or stuck, and since when.
    state: str
    reason: str
    since: datetime

    @property
    def slots(self) -> int:
        return self.processes * self.threads

    @property
    def is_working(self) -> bool:
        return self.state == WorkerState.WORKING

    @property
    def is_stuck(self) -> bool:
        return self.state == WorkerState.STUCK

    @property
    def has_lasting_stall(self) -> bool:
        return self.is_stuck and clock.now() - self.since >= timedelta(seconds=LASTING_STALL)

    def serves(self, queue_name: str) -> bool:
        """Whether it is taking jobs from this queue now."""
        return self.is_working and (not self.queue_names or queue_name in self.queue_names)


def worker_statuses() -> list[WorkerStatus]:
    """Every worker that is on the list, by name, with the silent ones last."""
    running = Counter(Job.objects.filter(state="running").values_list("worker", flat=True))
    cutoff = clock.after(-DEAD_AFTER)
    found = [_status(row, running[row.pk], cutoff) for row in Worker.objects.order_by("name", "pk")]
    return sorted(found, key=lambda worker: not worker.alive)


def _status(worker: Worker, running: int, cutoff: datetime) -> WorkerStatus:
    heartbeat_at = to_utc(worker.heartbeat_at)
    alive = heartbeat_at > cutoff
    return WorkerStatus(
        id=worker.pk,
        name=worker.name,
        queue_names=worker.queue_names.split(",") if worker.queue_names else [],
        processes=worker.processes,
        threads=worker.threads,
        started_at=to_utc(worker.started_at),
        heartbeat_at=heartbeat_at,
        alive=alive,
        restart_requested=worker.restart_requested,
        running=running,
        state=worker.state if alive else SILENT,
        reason=worker.state_reason if alive else "",
        since=to_utc(worker.state_since or worker.started_at) if alive else heartbeat_at,
    )
