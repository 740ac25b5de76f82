import time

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
    monkeypatch.setattr(topping_up, "EVERY", time.time() + 600)


def is_pass_due():
    return Timer.objects.filter(kind=Timer.Kind.WAKE, due_at__lte=clock.now()).exists()


@pytest.mark.parametrize("kind", [jobs.guarded, jobs.generous, jobs.roomy], ids=str)
def test_a_backlog_is_topped_up_by_few_passes(monkeypatch, kind):
    monkeypatch.setattr("django_jobs.concurrency.limits.MAX_QUEUED", 20)
    enqueue_many(kind.prepare() for _ in range(100))
    passes = 0
    for _ in range(60):
        end(start(1))
        passes += is_pass_due()
    assert Job.objects.filter(state="done").count() == 60
    assert 0 < passes <= 6


def test_a_freed_place_is_filled_even_if_the_other_jobs_never_end(later):
    enqueue_many(jobs.roomy.prepare() for _ in range(40))
    end(start(1))
    assert len(start()) == 19
    later(601)
    assert len(start()) == 1
    assert start() == []


@pytest.mark.parametrize("kind", [jobs.pair, jobs.roomy], ids=str)
def test_less_urgent_candidates_do_not_overtake_jobs_that_wait_for_the_limit(kind):
    enqueue_many(kind.using(priority=-1).prepare() for _ in range(40))
    running = start(1)
    enqueue_many(kind.using(priority=1).prepare() for _ in range(50))
    for _ in range(50):
        end(running)
        running = start(1)
        assert [row.priority for row in running] == [1]


def test_a_thread_that_is_free_before_its_outcome_is_recorded_finds_the_next_urgent_job():
    enqueue_many(jobs.plain.prepare() for _ in range(5))
    enqueue_many(jobs.roomy.using(priority=1).prepare() for _ in range(50))
    running = start(1)
    for _ in range(49):
        following = start(1)
        assert [row.priority for row in following] == [1]
        end(running)
        running = following


def test_a_start_counts_against_its_rate_while_the_pass_waits():
    enqueue_many(jobs.generous.prepare() for _ in range(310))
    while running := start(50):
        end(running)
    assert Job.objects.filter(state="done").count() == 300


def test_a_failure_brings_a_pass_at_once():
    enqueue_many(jobs.roomy.prepare() for _ in range(40))
    end(start(1), ERROR)
    assert is_pass_due()


def test_candidates_in_another_queue_postpone_nothing():
    enqueue_many(jobs.roomy.using(queue_name="unserved").prepare() for _ in range(30))
    enqueue_many(jobs.roomy.prepare() for _ in range(30))
    end(start(queues=["default"])[:1])
    assert len(start(queues=["default"])) == 1
