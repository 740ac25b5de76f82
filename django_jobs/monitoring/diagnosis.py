"""What is wrong now, in words."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from django.utils.translation import gettext as _

from django_jobs.api import conf
from django_jobs.db import clock
from django_jobs.models import Alert
from django_jobs.models.fields import to_utc
from django_jobs.monitoring import status
from django_jobs.monitoring.status import QueueStatus
from django_jobs.monitoring.workers import WorkerStatus, worker_statuses
from django_jobs.scheduler.status import with_problems
from django_jobs.utils.durations import spell

LONG_WAIT = 300
# Longer than an alert ever waits for a digest.
UNSENT_FOR = 420


@dataclass(frozen=True)
class Problem:
    kind: str
    subject: str
    message: str
    hint: str


def problems(
    workers: Sequence[WorkerStatus] | None = None, queues: Sequence[QueueStatus] | None = None
) -> list[Problem]:
    """The worst comes first."""
    workers = worker_statuses() if workers is None else workers
    queues = status.queues(workers) if queues is None else queues
    is_staffed = any(worker.alive for worker in workers)
    return [
        *(_unserved(queues) if is_staffed else [no_worker()]),
        *long_waits(queues),
        *late_schedules(),
        *unheard(),
        *_unsent(),
    ]


def no_worker() -> Problem:
    hint = _('Jobs wait until one starts. Run "manage.py runworker".')
    return Problem("no_worker", "", _("No worker is alive."), hint)


def unserved(name: str) -> Problem:
    message = _('No worker serves the queue "%s".') % name
    return Problem("unserved_queue", name, message, _("Add it to a worker's --queue."))


def long_waits(queues: Iterable[QueueStatus], longest: float = LONG_WAIT) -> Iterator[Problem]:
    for queue in queues:
        if queue.oldest_wait > longest and not queue.paused:
            values = {"queue": queue.name, "wait": spell(queue.oldest_wait), "depth": queue.depth}
            message = _(
                'A job has waited %(wait)s in the queue "%(queue)s", which holds %(depth)s.'
            )
            if queue.served:
                hint = _("Add workers or processes, or look for slow jobs.")
            else:
                hint = _("No live worker serves it.")
            yield Problem("long_wait", queue.name, message % values, hint)


def late_schedules() -> Iterator[Problem]:
    hint = _('Schedules need "manage.py runworker" without --no-scheduler, or "runscheduler".')
    schedules = with_problems()
    for schedule in schedules:
        if schedule.late and not schedule.builtin:
            values = {"name": schedule.name, "delay": spell(schedule.overdue)}
            if schedule.seen:
                message = _('The schedule "%(name)s" is %(delay)s late.')
            else:
                message = _('No scheduler has seen the schedule "%(name)s".')
            yield Problem("late_schedule", schedule.name, message % values, hint)
        elif schedule.failed and schedule.builtin:
            # A chore is no job, so nothing else would report it.
            message = _('The housekeeping chore "%s" failed.') % schedule.name
            yield Problem("failed_chore", schedule.name, message, schedule.error)
    if any(schedule.late and schedule.builtin for schedule in schedules):
        yield Problem("late_schedule", "", _("Housekeeping is late."), hint)


def unheard() -> Iterator[Problem]:
    if not conf.get().alert_emails:
        hint = _('Set ADMINS or DJANGO_JOBS["ALERT_EMAILS"].')
        yield Problem("nobody_to_alert", "", _("Nobody is mailed when a job fails."), hint)


def _unserved(queues: Iterable[QueueStatus]) -> Iterator[Problem]:
    return (unserved(q.name) for q in queues if q.depth and not (q.served or q.paused))


def _unsent() -> Iterator[Problem]:
    oldest = Alert.objects.filter(sent_at=None).order_by("sent_at", "pk").first()
    if oldest and (wait := (clock.now() - to_utc(oldest.created_at)).total_seconds()) > UNSENT_FOR:
        message = _("An alert has waited %s to be mailed.") % spell(wait)
        yield Problem("alerts_unsent", "", message, _("A running worker's log says why."))
