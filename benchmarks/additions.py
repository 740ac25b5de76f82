"""Workflows, timers and the other features that work alike on every database, at two sizes."""

from datetime import timedelta
from decimal import Decimal
from functools import partial

from django.core.mail import send_mail
from django.db import transaction
from django.db.models import F

from benchmarks.app import jobs, workflows
from benchmarks.app.models import Dated
from benchmarks.cliffs import WORKER
from benchmarks.engines import STEPS
from benchmarks.features import _drain, _many, at_two_sizes
from benchmarks.measuring import analyze, timed, truncate, wait_until, workers
from django_jobs import enqueue_many
from django_jobs.db import clock
from django_jobs.models import Job, Schedule
from django_jobs.scheduler.service import Scheduler

fair_groups = at_two_sizes(5_000)(lambda n: _drain(_many(jobs.fair, (i // 10 for i in range(n)))))
a_breaker = at_two_sizes(200)(lambda n: _drain(_many(jobs.guarded, range(n))))
a_rate = at_two_sizes(1_000)(lambda n: _drain(_many(jobs.rated, range(n))))
one_attempt = at_two_sizes(3_000)(lambda n: _drain(_many(jobs.once, range(n))))
on_end = at_two_sizes(1_000)(lambda n: _drain(_many(jobs.followed, range(n))))
dataclasses = at_two_sizes(5_000)(
    lambda n: _drain(_many(jobs.empty, (jobs.Order(i, Decimal(i)) for i in range(n))))
)


def _start(workflow, count):
    # A step must not be left for the new job that gets the same id.
    truncate("django_jobs_step", "django_jobs_batch")
    return partial(enqueue_many, (workflow.prepare() for _ in range(count)))


def _drain_workflows(workflow, count):
    return _drain(_start(workflow, count))


workflow_steps = at_two_sizes(500)(lambda n: _drain_workflows(workflows.steps, n // STEPS))
sleeps = at_two_sizes(200)(partial(_drain_workflows, workflows.sleep))
children = at_two_sizes(1_000)(lambda n: _drain_workflows(workflows.gather, n // 10))


@at_two_sizes(200)
def signals(size):
    """From one signal for all the waiting jobs until they are done."""
    truncate("django_jobs_job")
    _start(workflows.signal, size)()
    waiting = Job.objects.filter(state="scheduled")
    with workers([WORKER]):
        wait_until(lambda: waiting.count() == size, every=0.1)
        began = clock.now()
        waiting.signal("go")
        wait_until(lambda: not Job.objects.filter(finished_at=None).exists(), every=0.1)
    return (Job.objects.latest("finished_at").finished_at - began).total_seconds()


@at_two_sizes(500)
def queued_mail(size):
    @transaction.atomic
    def fill():
        for number in range(size):
            send_mail("Thank you", "We will be in touch.", None, [f"lead{number}@example.com"])

    return _drain(fill)


@at_two_sizes(1_000)
def celery_tasks(size):
    from benchmarks.queues import celery_

    return _drain(transaction.atomic(partial(celery_.enqueue_many, "empty", range(size))))


def _set_timers(size, delay):
    truncate("app_dated", "django_jobs_job")
    due_at = clock.now() + delay
    return timed(Dated.objects.bulk_create, [Dated(due_at=due_at) for _ in range(size)])


timers_set = at_two_sizes(2_000)(partial(_set_timers, delay=timedelta(days=30)))


@at_two_sizes(2_000)
def timers_moved(size):
    _set_timers(size, timedelta(days=30))
    analyze()
    return timed(partial(Dated.objects.update, due_at=F("due_at") + timedelta(days=1)))


@at_two_sizes(500)
def timers_fired(size):
    _set_timers(size, timedelta(seconds=3))
    analyze()
    with workers([WORKER]):
        wait_until(lambda: not Job.objects.filter(finished_at=None).exists(), every=0.2)
    done = Job.objects.filter(state="done")
    assert done.count() == size
    began = done.earliest("started_at").started_at
    return (done.latest("finished_at").finished_at - began).total_seconds()


@at_two_sizes(1_000)
def stored_schedules(size):
    """Enqueueing the runs of schedules that all fall due at once."""
    truncate("django_jobs_schedule", "django_jobs_job")
    first = Schedule.objects.set("first", jobs.empty.prepare(0), cron="@yearly")
    values = Schedule.objects.filter(pk=first.pk).values().get()
    values |= {"id": None, "next_run_at": clock.now()}
    Schedule.objects.bulk_create((Schedule(**values | {"name": n}) for n in range(size)), 500)
    analyze()
    seconds = timed(Scheduler().run_round)
    assert Job.objects.count() == size
    return seconds
