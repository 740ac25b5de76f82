"""What is wrong now, in words: the one list behind the overview, the status, metrics and alerts.

The list is empty only while work is getting done. Anything that keeps jobs from running is on it,
also where that is someone's wish, such as a pause, since those are the ones that get forgotten.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from django.utils.http import urlencode
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from django_jobs.api import conf
from django_jobs.db import clock
from django_jobs.housekeeping import statistics
from django_jobs.housekeeping.statistics import Point
from django_jobs.models import Alert, Job, LimitState
from django_jobs.models.fields import to_utc
from django_jobs.models.workers import WorkerState
from django_jobs.monitoring import counting, status
from django_jobs.monitoring.counting import Count
from django_jobs.monitoring.limits import limits
from django_jobs.monitoring.status import QueueStatus
from django_jobs.monitoring.workers import WorkerStatus, worker_statuses
from django_jobs.scheduler.status import stored_by_kind, with_problems
from django_jobs.utils.durations import spell

LONG_WAIT = 300
# Waiting is what a pause, a limit and a key are for, so it takes longer until that is worth a mail.
LONG_HOLD = 3600
# Seconds until an unsent alert is a problem. That is longer than any waits for a digest.
UNSENT_FOR = 420
# So many failed attempts, with no success among them, are no longer one job's trouble.
MANY_RETRIES = 10

KINDS = (
    *("no_worker", "no_working_worker", "stuck_worker", "silent_worker", "draining_worker"),
    *("unserved_queue", "long_wait", "paused_queue", "tripped_breaker", "limit_wait", "key_wait"),
    *("overdue_job", "failing_job", "expiring_job", "failed_jobs", "late_schedule"),
    *("paused_schedule", "failed_task", "nobody_to_alert", "alerts_unsent"),
)
_WORKERS, _QUEUES = "overview#dj-workers", "overview#dj-queues"


@dataclass(frozen=True)
class Problem:
    kind: str
    subject: str
    message: str
    hint: str
    # Where in the admin it is mended: a page's name, followed by any query or fragment.
    page: str = ""
    # Whether jobs are failing or standing still against everyone's wish.
    is_severe: bool = False
    is_mailed: bool = False


def problems(
    workers: Sequence[WorkerStatus] | None = None, queues: Sequence[QueueStatus] | None = None
) -> list[Problem]:
    """The worst comes first."""
    workers = worker_statuses() if workers is None else workers
    queues = status.queues(workers) if queues is None else queues
    # These two are left out when no worker is working, which is a problem of its own.
    neglected = (*_unserved(queues), *_overdue()) if any(w.is_working for w in workers) else ()
    since = clock.now().replace(second=0, microsecond=0) - timedelta(minutes=1)
    recent = statistics.by_name("hour", since)
    found = [
        *_of_workers(workers),
        *neglected,
        *_of_limits(queues),
        *_failing_jobs(recent),
        *_expiring_jobs(recent),
        *_failed_jobs(),
        *long_waits(queues),
        *_held_queues(queues),
        *_of_schedules(),
        *unheard(),
        *_unsent(),
    ]
    return sorted(found, key=lambda problem: not problem.is_severe)


def to_mail() -> list[Problem]:
    """The problems that are worth an alert, and have none of their own as a failed job has."""
    return [problem for problem in problems() if problem.is_mailed]


def no_worker() -> Problem:
    hint = _('Jobs wait until one starts. Run "manage.py runworker".')
    return Problem("no_worker", "", _("No worker is alive."), hint, _WORKERS, is_severe=True)


def unserved(name: str) -> Problem:
    message, hint = _('No worker serves the queue "%s".') % name, _("Add it to a worker's --queue.")
    return Problem("unserved_queue", name, message, hint, _WORKERS, is_severe=True)


def long_waits(queues: Iterable[QueueStatus], longest: float = LONG_WAIT) -> Iterator[Problem]:
    for queue in queues:
        if queue.oldest_wait > longest and not queue.paused:
            wait, depth = spell(queue.oldest_wait), queue.depth.localized
            values = {"queue": queue.name, "wait": wait, "depth": depth}
            message = _(
                'A job has waited %(wait)s in the queue "%(queue)s", which holds %(depth)s.'
            )
            if queue.served:
                hint = _("Add workers or processes, or look for slow jobs.")
            else:
                hint = _("No live worker serves it.")
            page = _jobs(state="queued", queue=queue.name)
            yield Problem("long_wait", queue.name, message % values, hint, page, is_mailed=True)


def unheard() -> Iterator[Problem]:
    if not conf.get().alert_emails:
        hint = _('Set ADMINS or DJANGO_JOBS["ALERT_EMAILS"].')
        yield Problem("nobody_to_alert", "", _("Nobody is mailed when a job fails."), hint)


def _of_workers(workers: Sequence[WorkerStatus]) -> Iterator[Problem]:
    if not (alive := [worker for worker in workers if worker.alive]):
        yield no_worker()
        return
    if not any(worker.is_working for worker in alive):
        message = _("No worker is taking jobs.")
        hint = _("Each one is starting, finishing its last jobs or stuck.")
        lasted = (clock.now() - max(worker.since for worker in alive)).total_seconds()
        is_mailed = lasted > LONG_WAIT and not any(worker.is_stuck for worker in alive)
        yield Problem("no_working_worker", "", message, hint, _WORKERS, True, is_mailed)
    for worker in workers:
        name = worker.name
        if worker.is_stuck:
            message, is_mailed = _('The worker "%s" is stuck.') % name, worker.has_lasting_stall
            yield Problem("stuck_worker", name, message, worker.reason, _WORKERS, True, is_mailed)
        elif not worker.alive and worker.running:
            message = _('The worker "%s" has fallen silent while it held jobs.') % name
            hint = _("Another worker takes them over.")
            yield Problem("silent_worker", name, message, hint, _WORKERS)
        elif worker.alive and (worker.restart_requested or worker.state == WorkerState.DRAINING):
            if worker.restart_requested:
                message = _('The worker "%s" is restarting.') % name
            else:
                message = _('The worker "%s" is stopping.') % name
            hint = _("It waits for the jobs that it holds to end.")
            yield Problem("draining_worker", name, message, hint, _WORKERS)


def _unserved(queues: Iterable[QueueStatus]) -> Iterator[Problem]:
    return (unserved(q.name) for q in queues if q.depth and not (q.served or q.paused))


def _overdue() -> Iterator[Problem]:
    """A job that no worker has moved on at its time. It is in no queue's wait until one does."""
    late = Job.objects.filter(wake_at__lt=clock.after(-LONG_WAIT)).order_by("wake_at")
    for pk, *moments in late.values_list("pk", "wake_at", "enqueued_at")[:1]:
        wait = (clock.now() - max(map(to_utc, moments))).total_seconds()
        if wait > LONG_WAIT:
            message = _("Job #%(id)s fell due %(wait)s ago, and no worker has queued it.")
            message %= {"id": pk, "wait": spell(wait)}
            hint = _("Look for an open transaction that holds a lock on the queue's tables.")
            yield Problem("overdue_job", "", message, hint, _jobs(q=f"#{pk}"), True, True)


def _held_queues(queues: Iterable[QueueStatus]) -> Iterator[Problem]:
    for queue in queues:
        name, wait = queue.name, max(queue.oldest_wait, queue.key_wait, queue.limit_wait)
        if queue.paused:
            message, hint = _('The queue "%s" is paused.') % name, _("Resume it to run its jobs.")
            if queue.due:
                hint = f"{_waiting(queue.due, wait)} {hint}"
            yield Problem("paused_queue", name, message, hint, _QUEUES, is_mailed=wait > LONG_HOLD)
        elif queue.key_wait > LONG_WAIT:
            message = _('A job has waited %(wait)s for its key in the queue "%(queue)s".')
            message %= {"wait": spell(queue.key_wait), "queue": name}
            hint, page = _("Its page names the key's holder."), _jobs(state="blocked", queue=name)
            yield Problem("key_wait", name, message, hint, page, False, queue.key_wait > LONG_HOLD)


def _of_limits(queues: Sequence[QueueStatus]) -> Iterator[Problem]:
    is_slow = any(queue.blocked and not queue.paused for queue in queues)
    if not (is_slow or LimitState.objects.exclude(tripped_at=None).exists()):
        return
    found = limits()
    for limit in found:
        name, wait = limit.name, limit.oldest_wait
        waiting = _waiting(Count.of(limit.waiting, exact=limit.is_exact), wait)
        if limit.tripped_at and limit.limit:
            message = _('The breaker of the limit "%s" has tripped.') % name
            hint = waiting if limit.waiting else ""
            yield Problem("tripped_breaker", name, message, hint, "limit", is_severe=True)
        elif is_slow and wait > LONG_WAIT:
            message = _('Jobs are held up by the limit "%s".') % name
            yield Problem("limit_wait", name, message, waiting, "limit", is_mailed=wait > LONG_HOLD)
    # Only the busiest limits are named, and the slow one may be none of them.
    if not any(limit.oldest_wait > LONG_WAIT for limit in found):
        for queue in queues:
            if (wait := queue.limit_wait) > LONG_WAIT and not queue.paused:
                message = _('A job has waited %(wait)s for its limit in the queue "%(queue)s".')
                message %= {"wait": spell(wait), "queue": queue.name}
                page = _jobs(state="blocked", queue=queue.name)
                yield Problem("limit_wait", queue.name, message, "", page, False, wait > LONG_HOLD)


def _failing_jobs(recent: Mapping[str, Point]) -> Iterator[Problem]:
    """The job names with retries, unless their recent attempts have mostly succeeded."""
    now, retries = clock.now(), counting.retries()
    stormy = {name for name, point in recent.items() if point.retried >= MANY_RETRIES}
    for name in sorted(stormy.union(each.name for each in retries)):
        point, own = recent.get(name), [each for each in retries if each.name == name]
        if point and point.done and (point.done >= point.errors or not own):
            continue
        jobs = Count.of(sum(r.jobs for r in own), exact=all(r.jobs.exact for r in own))
        hint = ngettext("%s job waits for a retry.", "%s jobs wait for a retry.", jobs)
        age = (now - min((each.enqueued_at for each in own), default=now)).total_seconds()
        yield Problem(
            "failing_job",
            name,
            _('The job "%s" is failing.') % name,
            hint % jobs.localized if jobs else "",
            _jobs(state="scheduled", name=name) if jobs else _jobs(name=name),
            is_severe=True,
            is_mailed=jobs >= MANY_RETRIES and age > LONG_WAIT,
        )


def _expiring_jobs(recent: Mapping[str, Point]) -> Iterator[Problem]:
    """Jobs that expire leave neither a long wait nor a failure behind."""
    if suspects := {name: point for name, point in recent.items() if point.cancelled > point.done}:
        expired = counting.expired(since=min(point.start for point in suspects.values()))
        for name in sorted(name for name, point in suspects.items() if expired[name] > point.done):
            message = _('Jobs of "%s" expire before they start.') % name
            hint, page = _("Add workers, or raise expires."), _jobs(state="cancelled", name=name)
            yield Problem("expiring_job", name, message, hint, page)


def _failed_jobs() -> Iterator[Problem]:
    if failed := status.count_in("failed"):
        message = ngettext("%s job has failed for good.", "%s jobs have failed for good.", failed)
        message %= failed.localized
        yield Problem("failed_jobs", "", message, "", "failure", is_severe=True)


def _of_schedules() -> Iterator[Problem]:
    hint = _('Schedules need "manage.py runworker" without --no-scheduler, or "runscheduler".')
    schedules = with_problems()
    for schedule in schedules:
        name = schedule.name
        if schedule.paused:
            message, why = _('The schedule "%s" is paused.') % name, _("Resume it to run it again.")
            yield Problem("paused_schedule", name, message, schedule.problem or why, "schedule")
        elif schedule.late and not schedule.builtin:
            if schedule.seen:
                message = _('The schedule "%(name)s" is %(delay)s late.')
            else:
                message = _('No scheduler has seen the schedule "%(name)s".')
            message %= {"name": name, "delay": spell(schedule.overdue)}
            yield Problem("late_schedule", name, message, hint, "schedule", is_mailed=True)
        elif schedule.failed and schedule.builtin:
            # A maintenance task is no job, so nothing else would report it.
            message = _('The housekeeping task "%s" failed.') % name
            yield Problem("failed_task", name, message, schedule.error, "schedule", is_mailed=True)
    by_hand = stored_by_kind()["paused"].filter(orphaned_at=None)
    if paused := status.count(by_hand):
        name = by_hand.values_list("name", flat=True)[0]
        message = ngettext(
            'The stored schedule "%(name)s" is paused.',
            '%(count)s stored schedules are paused, such as "%(name)s".',
            paused,
        ) % {"name": name, "count": paused.localized}
        yield Problem("paused_schedule", "", message, "", "schedule?kind=paused")
    if any(schedule.late and schedule.builtin for schedule in schedules):
        message = _("Housekeeping is late.")
        yield Problem("late_schedule", "", message, hint, "schedule", is_mailed=True)


def _unsent() -> Iterator[Problem]:
    oldest = Alert.objects.filter(sent_at=None).order_by("sent_at", "pk").first()
    if oldest and (wait := (clock.now() - to_utc(oldest.created_at)).total_seconds()) > UNSENT_FOR:
        message = _("An alert has waited %s to be mailed.") % spell(wait)
        yield Problem("alerts_unsent", "", message, _("A running worker's log says why."), _WORKERS)


def _waiting(jobs: Count, seconds: float) -> str:
    text = ngettext(
        "%(jobs)s job has waited %(wait)s.", "%(jobs)s jobs wait, the oldest for %(wait)s.", jobs
    )
    return text % {"jobs": jobs.localized, "wait": spell(seconds)}


def _jobs(**filters: str) -> str:
    return f"job?{urlencode(filters)}"
