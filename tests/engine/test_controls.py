from datetime import timedelta

import pytest
from django.db.models import Window
from django.db.models.functions import RowNumber

from django_jobs import Fail, current_job, enqueue_many
from django_jobs.db import clock
from django_jobs.engine import liveness
from django_jobs.models import Job, Worker
from django_jobs.testing import run_jobs
from tests.apps.keys import jobs
from tests.concurrency.support import start, states

pytestmark = pytest.mark.usefixtures("ran")

CHOICES = {
    "reversed": lambda found: found.order_by("enqueued_at").reverse(),
    "descending": lambda found: found.order_by("-id"),
    "sliced": lambda found: found.order_by("id").reverse()[2:7],
    "random": lambda found: found.order_by("?"),
    "union": lambda found: found.filter(priority_rank=0).union(found.filter(priority_rank=-1)),
    "repeated": lambda found: found.union(found, all=True),
    "ranked": lambda found: found.annotate(n=Window(RowNumber(), order_by="id")).filter(n__lt=5),
}


@pytest.mark.parametrize("choose", CHOICES.values(), ids=CHOICES)
@pytest.mark.parametrize("control", ["cancel", "retry", "run_now", "delete"])
def test_a_control_acts_on_exactly_the_rows_of_any_queryset(control, choose):
    enqueue_many(jobs.plain.using(priority=n % 3, run_after=60).prepare() for n in range(10))
    first = Job.objects.earliest("id")
    if control == "retry":
        Job.objects.exclude(pk=first.pk).cancel()
    elif control != "delete":
        first.cancel()
    before = dict(Job.objects.values_list("id", "state"))
    chosen = {row.pk for row in choose(Job.objects.all())}
    getattr(choose(Job.objects.all()), control)()
    changed = dict(before.items() - set(Job.objects.values_list("id", "state")))
    assert changed.keys() == chosen - ({first.pk} if control != "delete" else set())


def test_a_retry_clears_the_progress_and_goes_on_numbering_the_attempts():
    def fail_half_way():
        current_job().progress(1, 2)
        raise Fail

    jobs.plans["x"] = [fail_half_way] * 3
    row = jobs.plain.enqueue("x")
    for _ in range(3):
        run_jobs(raise_errors=False)
        assert row.retry()
        assert (row.progress, row.attempts) == (None, 0)
    assert [attempt.number for attempt in row.history.all()] == [1, 2, 3]


def test_a_job_that_was_cancelled_before_its_time_is_scheduled_again():
    row = jobs.plain.using(run_after=timedelta(days=30)).enqueue()
    due = row.run_after
    assert (row.cancel(), row.retry()) == (True, True)
    assert (row.state, row.run_after) == ("scheduled", due)


def test_a_rescue_leaves_a_job_to_a_worker_that_knows_it(later):
    known, unknown = jobs.plain.enqueue(), jobs.plain.enqueue()
    start()
    liveness.beat(dead := Worker(name="dead"))
    Job.objects.update(worker=dead)
    Job.objects.filter(pk=unknown.pk).update(name="tests.apps.keys.jobs.newer")
    later(60)
    liveness.rescue(clock.after(-liveness.DEAD_AFTER))
    assert states([known, unknown]) == ["queued", "running"]
    later(15 * 60)
    liveness.rescue(clock.after(-liveness.DEAD_AFTER))
    assert states([unknown]) != ["running"]
