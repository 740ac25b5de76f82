"""What a job waits for, in words."""

from collections.abc import Iterable
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from django.utils.text import capfirst
from django.utils.translation import gettext as _

from django_jobs.models import Job, PausedQueue
from django_jobs.models.states import RETRIABLE, Stage, StopRequest
from django_jobs.monitoring import limits
from django_jobs.monitoring.workers import WorkerStatus, worker_statuses
from django_jobs.workflows import timeline

CHAIN_FIELDS = ("name", "state", "chain_id", "chain_index")


class Wait(NamedTuple):
    text: str
    # When it is expected to end, and the job that stands in the way.
    until: datetime | None = None
    job_id: int | None = None
    is_for_limit: bool = False


class Reasons:
    """Answers for the jobs of one page, and looks up only once what they share."""

    def __init__(self, jobs: Iterable[Job]) -> None:
        self._workflows = timeline.waiting_for([job.pk for job in jobs if job.is_waiting])
        self._obstacles: dict[str, limits.Obstacle | None] = {}

    def of(self, job: Job) -> Wait | None:
        if job.state == "running" and job.stop_request:
            is_restart = job.stop_request == StopRequest.RESTART
            return Wait(_("Stops, and then runs again") if is_restart else _("Was asked to stop"))
        if job.state == "scheduled":
            return self._scheduled(job)
        if job.state not in ("queued", "blocked"):
            return None
        if job.queue_name in self._paused:
            return Wait(_("Its queue is paused"))
        if job.state == "blocked":
            return self._blocked(job)
        if not any(worker.serves(job.queue_name) for worker in self._workers):
            return Wait(_("No live worker serves its queue"))
        return Wait(_("Waits for a free worker"))

    @cached_property
    def _paused(self) -> set[str]:
        return set(PausedQueue.objects.values_list("name", flat=True))

    @cached_property
    def _workers(self) -> list[WorkerStatus]:
        return worker_statuses()

    def _scheduled(self, job: Job) -> Wait:
        if job.is_waiting:
            return Wait(capfirst(self._workflows.get(job.pk, _("Waits"))), job.wake_at)
        if job.attempts and job.last_error:
            return Wait(_("Waits for its next attempt"), job.wake_at)
        return Wait(_("Has snoozed") if job.snoozes else _("Is not due yet"), job.wake_at)

    def _blocked(self, job: Job) -> Wait:
        if job.stage == Stage.WAITS_FOR_LIMIT and job.limit_hash:
            if job.limit_hash not in self._obstacles:
                self._obstacles[job.limit_hash] = limits.obstacle(job)
            obstacle = self._obstacles[job.limit_hash]
        else:
            obstacle = limits.obstacle(job) if job.run_after else None
        if obstacle is None:
            links = Job.objects.filter(chain_id=job.chain_id or 0, chain_index__lt=job.chain_index)
            current = links.filter(is_current=True).values_list("pk", flat=True).last()
            return Wait(_("Waits for the earlier links of its chain"), job_id=current)
        texts = {
            "key": _("Waits for its key, behind"),
            "debounce": _("Waits for its debounce to end"),
            "concurrency": _("Waits for a place under the limit “%(name)s”"),
            "rate": _("Waits for the rate of the limit “%(name)s”"),
            "hold": _("The limit “%(name)s” is on hold"),
            "breaker": _("The breaker of the limit “%(name)s” has tripped"),
            "turn": _("Waits for its turn under the limit “%(name)s”")
            if obstacle.limit_name
            else _("Is next for its key"),
        }
        text = texts[obstacle.kind] % {"name": obstacle.limit_name}
        return Wait(text, obstacle.until, obstacle.holder_id, bool(obstacle.limit_name))


def stopped_link(job: Job) -> Job | None:
    """The earlier link that stopped this job's chain. Only retrying that one brings it back."""
    if job.chain_id is None or job.state not in RETRIABLE:
        return None
    links = Job.objects.filter(chain_id=job.chain_id, chain_index__lt=job.chain_index)
    return links.filter(state__in=RETRIABLE).order_by("chain_index").only(*CHAIN_FIELDS).first()
