"""Heartbeats, the deadlines that follow from them, and rescuing the jobs of dead workers.

A worker writes a heartbeat every few seconds. Once it has been silent for DEAD_AFTER, any other
worker may take its jobs. A key must never have two runners, so a worker that cannot write its
heartbeat has to stop the jobs that hold a key or a limit before then. It does so in steps, each a
fallback for the one before, and all of them are fractions of DEAD_AFTER.
"""

import time
from collections import defaultdict
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import QuerySet

from django_jobs.api import registry
from django_jobs.db import clock
from django_jobs.db.connection import chunks, current
from django_jobs.engine import record
from django_jobs.models import Job, Watermark, Worker
from django_jobs.models.fields import to_utc
from django_jobs.store.claims import ClaimedJob
from django_jobs.store.crashes import SUSPECT_FROM
from django_jobs.store.outcomes import DEPLOY_WINDOW, Kind, Outcome, Report

DEAD_AFTER = 20

# Seconds since the last heartbeat that reached the database. At each of them, the worker:
BEAT_EVERY = 0.2 * DEAD_AFTER  # writes the next one;
DISCONNECT_AFTER = 0.55 * DEAD_AFTER  # gives up connections that do not answer, and opens new ones;
CLAIM_UNTIL = 0.6 * DEAD_AFTER  # stops claiming;
OUT_OF_TOUCH_AFTER = 0.65 * DEAD_AFTER  # starts no job, and stops those with a key or a limit;
KILL_AFTER = 0.8 * DEAD_AFTER  # kills the processes in which such jobs still run.
# A child with such a job kills itself, in case its supervisor is frozen.
CHILD_WATCHDOG_AFTER = 0.85 * DEAD_AFTER

# Seconds between the exception that asks any job to stop and the kill that makes it.
STOP_PATIENCE = KILL_AFTER - OUT_OF_TOUCH_AFTER
# How often a child's watchdog looks.
WATCHDOG_EVERY = DEAD_AFTER / 40
# A child starts a job within this time of getting it, or never.
START_LEASE = DEAD_AFTER / 80
# What is left for a busy machine to carry out the last step.
MARGIN = 0.1 * DEAD_AFTER

assert 2 * BEAT_EVERY + MARGIN <= DISCONNECT_AFTER, "One missed heartbeat must cost nothing."
assert DISCONNECT_AFTER < CLAIM_UNTIL < OUT_OF_TOUCH_AFTER - START_LEASE
assert OUT_OF_TOUCH_AFTER < KILL_AFTER < CHILD_WATCHDOG_AFTER
assert CHILD_WATCHDOG_AFTER + WATCHDOG_EVERY + MARGIN <= DEAD_AFTER

_LAST_RESTART = "restart"


def live() -> QuerySet[Worker]:
    return Worker.objects.filter(heartbeat_at__gt=clock.after(-DEAD_AFTER))


def silent(cutoff: datetime) -> QuerySet[Worker]:
    """The workers not heard from since `cutoff`, whose jobs nobody has rescued yet."""
    return Worker.objects.filter(lost_at=None, heartbeat_at__lte=cutoff)


def needs_contact(claimed: ClaimedJob) -> bool:
    """Whether the job must stop when its worker is out of touch."""
    if not claimed.stage:
        return False
    # On SQLite an atomic job's own write lock keeps out the heartbeat, and every rival too.
    return not (current().vendor == "sqlite" and registry.options_of(claimed.name).atomic)


def name_of(worker_id: int | None) -> str | None:
    """None once the worker has left or been forgotten."""
    return Worker.objects.filter(pk=worker_id or 0).values_list("name", flat=True).first()


def beat(worker: Worker) -> None:
    """Store the worker or its heartbeat. One that was given up for dead or forgotten comes back."""
    worker.heartbeat_at = clock.now()
    published = ("heartbeat_at", "state", "state_reason", "state_since")
    alive = {name: getattr(worker, name) for name in published} | {"lost_at": None}
    if not (worker.pk and Worker.objects.filter(pk=worker.pk).update(**alive)):
        worker.started_at = worker.started_at or worker.heartbeat_at
        worker.save(force_insert=True)


def leave(worker: Worker) -> None:
    Worker.objects.filter(pk=worker.pk).delete()


def news(worker: Worker) -> tuple[bool, bool]:
    """Whether this worker is asked to restart, and whether another has just fallen silent."""
    cutoff = clock.after(-DEAD_AFTER)
    found = Worker.objects.filter(lost_at=None).values_list(
        "id", "restart_requested", "heartbeat_at"
    )
    restart = any(asked for worker_id, asked, _ in found if worker_id == worker.pk)
    return restart, any(to_utc(heard) <= cutoff for _, _, heard in found)


def request_restart() -> int:
    """Ask every worker, also one that is loading or out of touch. Returns how many are alive."""
    # The time goes first: a worker whose row comes too late for the update reads it afterwards.
    now = clock.now()
    mark = Watermark(name=_LAST_RESTART, reached=now, created_at=now)
    Watermark.objects.bulk_create([mark], ignore_conflicts=True)
    Watermark.objects.filter(name=_LAST_RESTART).update(reached=now)
    Worker.objects.update(restart_requested=True)
    return live().count()


def note_missed_restart(worker: Worker, loading_since: float) -> None:
    """After its first heartbeat: pass on a request that came while the worker had no row."""
    meanwhile = (clock.after(loading_since - time.monotonic()), clock.now())
    if Watermark.objects.filter(name=_LAST_RESTART, reached__range=meanwhile).exists():
        Worker.objects.filter(pk=worker.pk).update(restart_requested=True)


class Orphan(NamedTuple):
    id: int
    claim: int
    name: str
    is_suspect: bool


def orphans(cutoff: datetime) -> dict[int | None, list[Orphan]]:
    """The jobs of each worker that has not been heard from since `cutoff`."""
    # Jobs first: a worker that starts between the two reads must not look dead.
    running = list(
        Job.objects.filter(state="running").values_list(
            "id", "claim", "worker", "name", "started_at", "crashes"
        )
    )
    alive = set(Worker.objects.filter(heartbeat_at__gt=cutoff).values_list("id", flat=True))
    now = clock.now()
    found: dict[int | None, list[Orphan]] = defaultdict(list)
    for job_id, claim, worker_id, name, started_at, crashes in running:
        # The sync driver runs jobs with no worker, so only their timeout tells that they are gone.
        if worker_id is None and started_at:
            timeout = registry.options_of(name).timeout or 86400
            if now < to_utc(started_at) + timedelta(seconds=timeout):
                continue
        if worker_id not in alive:
            found[worker_id].append(Orphan(job_id, claim or 0, name, crashes >= SUSPECT_FROM))
    return found


def rescue(cutoff: datetime) -> None:
    """Retry or fail the jobs of the workers that have not been heard from since `cutoff`.

    The caller computes `cutoff` while it is in touch with the database. If it were computed here,
    an outage in the meantime would make live workers look silent.
    """
    unfinished = []
    for worker_id, jobs in orphans(cutoff).items():
        name = name_of(worker_id) or ""
        error = f"Its worker {name or 'process'} stopped answering while it held this job."
        lost, now = Outcome(Kind.LOST, "Worker lost", error), time.monotonic_ns()
        suspects = [job for job in jobs if job.is_suspect]
        outcomes = {suspects[0]: lost._replace(kind=Kind.CULPRIT)} if len(suspects) == 1 else {}
        # Only a process that knows a job can tell whether it may run again. During a deploy one
        # may be on its way, so the rest wait for it.
        may_wait = Worker.objects.filter(pk=worker_id or 0, heartbeat_at__gt=cutoff - DEPLOY_WINDOW)
        if all(registry.find(job.name) for job in jobs) or not may_wait.exists():
            decidable = jobs
        else:
            decidable = [job for job in jobs if registry.find(job.name)]
        reports = (Report(job.id, job.claim, 0, now, outcomes.get(job, lost)) for job in decidable)
        deferred = sum(len(record.record(chunk, name).deferred) for chunk in chunks(reports))
        if deferred or len(decidable) < len(jobs):
            unfinished.append(worker_id or 0)
    rescued = silent(cutoff).exclude(pk__in=unfinished)
    if rescued.exists():
        rescued.update(lost_at=clock.now())
