import pytest

from django_jobs import enqueue_many
from django_jobs.concurrency import topping_up
from django_jobs.db import clock
from django_jobs.models import Job, Timer
from tests.apps.keys import jobs
from tests.concurrency.support import ERROR, end, start

pytestmark = pytest.mark.usefixtures("ran")


@pytest.fixture(autouse=True)
def _long_periods(monkeypatch):
    """So that no period ends during a test, unless it moves the clock."""
    monkeypatch.setattr(topping_up, "EVERY", clock.timestamp() + 600)


def is_pass_due():
    return Timer.objects.filter(kind=Timer.Kind.WAKE, due_at__lte=clock.now()).exists()


@pytest.mark.parametrize("kind", [jobs.guarded, jobs.generous, jobs.held], ids=str)
def test_a_backlog_is_topped_up_by_few_passes(monkeypatch, kind):
    monkeypatch.setattr("django_jobs.concurrency.limits.MAX_QUEUED", 5)
    enqueue_many(kind.prepare() for _ in range(25))
    passes = 0
    while running := start(1):
        end(running)
        passes += is_pass_due()
    assert Job.objects.filter(state="done").count() == 25
    assert passes == 5


def test_a_freed_place_is_filled_even_if_the_other_jobs_never_end(later):
    enqueue_many(jobs.held.prepare() for _ in range(10))
    end(start(1))
    assert len(start()) == 4
    later(600)
    assert len(start()) == 1
    assert start() == []


def test_a_start_counts_against_its_rate_while_the_pass_waits():
    enqueue_many(jobs.metered.prepare() for _ in range(6))
    while running := start(1):
        end(running)
    assert Job.objects.filter(state="done").count() == 3


def test_a_failure_brings_a_pass_at_once():
    enqueue_many(jobs.held.prepare() for _ in range(10))
    end(start(1), ERROR)
    assert is_pass_due()


def test_candidates_in_another_queue_postpone_nothing():
    enqueue_many(jobs.pair.using(queue_name="unserved").prepare() for _ in range(3))
    enqueue_many(jobs.pair.prepare() for _ in range(3))
    first, _ = start(queues=["default"])
    end([first])
    assert len(start(queues=["default"])) == 1
