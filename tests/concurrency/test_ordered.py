import pytest

from django_jobs import Fail, Snooze, enqueue_many
from django_jobs.db import clock
from django_jobs.models import Job
from django_jobs.store.outcomes import UNSTARTED
from django_jobs.testing import run_jobs
from tests.apps.keys import jobs
from tests.apps.keys.models import Article, Deal
from tests.concurrency.support import ERROR, FATAL, admit_all, end, start, states

pytestmark = pytest.mark.usefixtures("ran")


def test_the_oldest_goes_first_whatever_its_priority_and_keys_run_side_by_side():
    first = jobs.ordered.enqueue("a")
    jobs.ordered.using(priority=100).enqueue("b")
    other = jobs.ordered.enqueue("c", key=2)
    assert start() == [first, other]
    assert start() == []


def test_nothing_overtakes_a_job_that_retries_or_snoozes(ran):
    jobs.plans["a"] = [ValueError(), Snooze(60)]
    enqueue_many(jobs.ordered.prepare(label) for label in "ab")
    run_jobs(raise_errors=False)
    assert states() == ["scheduled", "blocked"]
    Job.objects.run_now()
    run_jobs(scheduled=True)
    assert ran == ["a", "a", "a", "b"]


def test_a_retried_job_goes_next_but_not_beside_the_holder():
    first, _, _ = (jobs.ordered.enqueue(label) for label in "abc")
    end(start(), FATAL)
    second = start()
    first.retry()
    assert start() == []
    end(second)
    assert start() == [first]


def test_jobs_that_fall_due_together_keep_their_order(later):
    delayed = jobs.ordered.using(run_after=clock.after(60))
    enqueue_many(delayed.prepare(n) for n in range(1200))
    # On PostgreSQL this moves the oldest row behind the others in the table.
    Job.objects.filter(pk=Job.objects.earliest("pk").pk).update(priority_rank=1)
    later(61)
    assert [row.args for row in start()] == [[0]]


def test_events_of_a_record_all_run_in_order(ran):
    jobs.plans[1] = [ValueError()]
    Deal.objects.create()
    for stage in (1, 2, 3):
        Deal.objects.update(stage=stage)
    run_jobs(scheduled=True, raise_errors=False)
    assert ran == [1, 1, 2, 3]


@pytest.mark.parametrize("control", ["cancel", "delete"])
@pytest.mark.parametrize("state", ["blocked", "queued", "scheduled"])
def test_the_next_job_starts_when_the_first_is_removed(state, control):
    enqueue_many(jobs.ordered.prepare(label) for label in "ab")
    if state == "queued":
        admit_all()
    if state == "scheduled":
        end(start(), ERROR)
    first, second = Job.objects.order_by("pk")
    assert first.state == state
    getattr(first, control)()
    assert start() == [second]


@pytest.mark.parametrize(("control", "left"), [("cancel", ["cancelled"]), ("delete", [])])
@pytest.mark.parametrize("outcome", [ERROR, UNSTARTED])
def test_a_running_job_keeps_its_key_until_it_has_stopped(control, left, outcome):
    first, second = (jobs.ordered.enqueue(label) for label in "ab")
    running = start()
    getattr(first, control)()
    assert start() == []
    end(running, outcome)
    assert (start(), states([first])) == ([second], left)


def test_the_next_job_starts_after_a_failure_or_a_missing_record(ran):
    jobs.plans["a"] = [Fail("No.")]
    for label in ("a", Article.objects.create(), "c"):
        jobs.ordered.enqueue(label)
    Article.objects.all().delete()
    run_jobs(raise_errors=False)
    assert states(Job.objects.filter(name=jobs.ordered.name)) == ["failed", "failed", "done"]


def test_the_next_job_starts_after_one_has_expired(ran, later):
    jobs.expiring.enqueue("a")
    later(61)
    jobs.expiring.enqueue("b")
    run_jobs()
    assert (ran, states()) == (["b"], ["cancelled", "done"])


def test_a_job_that_this_code_does_not_know_is_left_for_a_deploy_but_not_for_ever(later):
    jobs.ordered.enqueue("a")
    Job.objects.update(name="shop.jobs.new")
    assert start() == []
    later(15 * 60 + 1)
    run_jobs(raise_errors=False)
    assert states() == ["failed"]
