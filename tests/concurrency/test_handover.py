"""The statement that passes a key or a place on acts only where admission would do the same."""

from datetime import timedelta

import pytest

from django_jobs import enqueue_many
from django_jobs.db import clock, handover
from django_jobs.db.base import Marks
from django_jobs.models import Job, Timer
from django_jobs.store.queues import pause
from tests.apps.keys import jobs
from tests.concurrency.support import admit_all, start, states
from tests.support import wait_for
from tests.worker.watching import reaches

pytestmark = [pytest.mark.only_db("postgresql"), pytest.mark.usefixtures("ran")]


def hand_over(what, row, claim=None, places=2, round_began=None):
    """Returns the id of the job that was claimed, if any."""
    now = clock.now()
    done = handover.Done(row.pk, claim or row.claim, now, now, '"%s"')
    places = places if what == "place" else 0
    claimed = handover.hand_over(done, Marks(7, None, now), places, round_began or now)
    return next((found[1] for found in claimed), None)


def test_a_key_goes_to_the_oldest_job_and_is_held_once():
    rows = [jobs.ordered.using(priority=priority).enqueue() for priority in (0, -1, 1)]
    [first] = start()
    assert hand_over("key", first) == rows[1].pk
    assert (states(), start()) == (["done", "running", "blocked"], [])
    assert Job.objects.get(pk=first.pk).result == "%s"


def test_a_place_goes_to_the_most_urgent_job():
    enqueue_many(jobs.pair.prepare() for _ in range(4))
    running, urgent = start(), jobs.pair.using(priority=1).enqueue()
    assert hand_over("place", running[0]) is None
    admit_all()
    assert hand_over("place", running[0]) == urgent.pk
    assert start() == []


@pytest.mark.parametrize("why", ["nobody waits", "paused", "another queue", "cancelled", "fenced"])
def test_nothing_changes_where_admission_has_to_decide(why):
    jobs.ordered.enqueue()
    if why != "nobody waits":
        jobs.ordered.using(queue_name="other" if why == "another queue" else None).enqueue()
        jobs.ordered.enqueue()
    [first] = start()
    if why == "paused":
        pause("default")
    elif why == "cancelled":
        first.cancel()
    before = states()
    assert hand_over("key", first, claim=1 if why == "fenced" else None) is None
    assert states() == before


def test_no_place_is_passed_on_during_a_hold_or_over_a_lowered_limit(later):
    rows = [jobs.pair.enqueue() for _ in range(5)]
    first, second = start()
    assert hand_over("place", first, places=1) is None
    assert hand_over("place", first) == rows[2].pk
    jobs.pair.options.limit.hold(60, key=1)
    assert hand_over("place", second) is None


@pytest.mark.parametrize("queue_name", ["a", "z"])
def test_another_queue_that_waits_for_the_place_is_passed_over_only_within_a_round(queue_name):
    rows = [jobs.pair.enqueue() for _ in range(3)]
    first, _ = start()
    jobs.pair.using(queue_name=queue_name).enqueue()
    admit_all()
    assert hand_over("place", first) is None
    assert hand_over("place", first, round_began=clock.now() - timedelta(hours=1)) == rows[2].pk


def test_a_place_that_groups_share_is_left_to_their_rotation():
    enqueue_many(jobs.fair_alone.prepare(key=key) for key in "aabb")
    [first] = start()
    assert hand_over("place", first) is None


def test_a_worker_hands_a_key_on_without_admission(transactional_db, worker):
    enqueue_many(jobs.timed_ordered.prepare(1, 0.02) for _ in range(30))
    admit_all()
    last_timer = Timer.objects.create(subject="probe").pk
    assert worker("--burst", "--processes", "1", "--no-scheduler").wait(90) == 0
    assert set(states()) == {"done"}
    # Each outcome that is recorded the usual way leaves a timer.
    assert Timer.objects.create(subject="probe").pk - last_timer < 10


def test_a_busy_limit_does_not_keep_another_limits_place_from_an_urgent_queue(
    transactional_db, worker
):
    # The first limit's jobs end far more often, so it is they that meet each new round first.
    enqueue_many(jobs.timed_pair.prepare("busy", 0.005) for _ in range(3000))
    enqueue_many(jobs.timed_pair.prepare("slow", 0.1) for _ in range(100))
    worker("--processes", "4", "--queue", "urgent,default", "--no-scheduler")
    slow = Job.objects.filter(payload__contains="slow", queue_name="default", state="done")
    wait_for(lambda: slow.count() >= 4, 90)
    urgent = jobs.timed_pair.using(queue_name="urgent", priority=100).enqueue("slow", 0)
    reaches("done", urgent)
    assert slow.filter(finished_at__range=(urgent.enqueued_at, urgent.started_at)).count() <= 10
