import random
from collections import Counter

import pytest

from django_jobs import enqueue_many
from django_jobs.models import Job
from django_jobs.serialization import payload
from django_jobs.store import claims
from django_jobs.testing import run_jobs
from tests.apps.keys import jobs
from tests.concurrency.support import end, start

pytestmark = pytest.mark.usefixtures("ran")


def fill(sizes, kind=jobs.fair):
    enqueue_many(kind.prepare((key, n), key) for key, size in sizes.items() for n in range(size))


def take(cursor, count):
    """The labels of the next claim."""
    if not cursor.next_jobs:
        cursor.poll()
    return [payload.decode(c.payload)[0][0] for c in cursor.claim(count, claims.new_claim(), None)]


def test_groups_take_turns_and_each_runs_oldest_first():
    fill({"big": 20, "small": 2, "medium": 4})
    jobs.plain.enqueue(("none", 0))
    run_jobs()
    assert sorted(jobs.ran[:4]) == [("big", 0), ("medium", 0), ("none", 0), ("small", 0)]
    assert sorted(jobs.ran[4:7]) == [("big", 1), ("medium", 1), ("small", 1)]
    assert [n for key, n in jobs.ran if key == "big"] == list(range(20))


def test_a_scoped_context_is_the_group_of_a_job_that_names_none(settings):
    settings.DJANGO_JOBS = {"CONTEXTS": [jobs.Tenant]}
    for tenant, size in [("big", 10), ("small", 1)]:
        with jobs.Tenant().restore(tenant):
            enqueue_many(jobs.plain.prepare(tenant) for _ in range(size))
    run_jobs()
    assert "small" in jobs.ran[:2]


def test_priority_comes_before_fairness():
    fill({"a": 2, "b": 2})
    enqueue_many(jobs.fair.using(priority=1).prepare("urgent", "a") for _ in range(3))
    jobs.plain.using(priority=-1).enqueue("last")
    run_jobs()
    assert (jobs.ran[:3], jobs.ran[-1]) == (["urgent"] * 3, "last")


def test_a_large_claim_interleaves_equal_shares_and_one_group_alone_fills_it():
    fill({"a": 100, "b": 10})
    cursor = claims.QueueCursor()
    keys = [key for key, _ in take(cursor, 20)]
    assert keys == keys[:2] * 10 and set(keys) == {"a", "b"}
    cursor.poll()
    assert take(cursor, 50) == [("a", n) for n in range(10, 60)]


def test_claims_go_on_among_busy_groups_until_a_poll_finds_a_new_one():
    fill({"a": 30, "b": 30})
    cursor = claims.QueueCursor()
    take(cursor, 10)
    assert cursor.next_jobs
    assert sorted(take(cursor, 4)) == [("a", 5), ("a", 6), ("b", 5), ("b", 6)]
    fill({"new": 1})
    cursor.poll()
    assert sorted(take(cursor, 3)) == [("a", 7), ("b", 7), ("new", 0)]


@pytest.mark.parametrize("large_groups", [1, 3, 7])
@pytest.mark.parametrize("small", "abc")
def test_groups_whose_payloads_fill_a_claim_starve_no_other(large_groups, small):
    for _ in range(42 // large_groups):
        enqueue_many(jobs.fair.prepare("x" * 900_000, key) for key in range(large_groups))
    fill({small: 2})
    cursor, sizes = claims.QueueCursor(), []
    while len(sizes) < 25:
        # A turn of small jobs at another priority says nothing about the size of these.
        jobs.fair.using(priority=5).enqueue("urgent", "other")
        cursor.poll()
        assert take(cursor, 30) == ["urgent"]
        sizes += map(len, take(cursor, 30))
    assert sizes.count(2) == 2


def test_a_strict_order_of_queues_holds_among_groups():
    fill({"a": 2, "b": 1})
    jobs.plain.using(priority=-5).enqueue("low")
    jobs.fair.using(queue_name="later", priority=9).enqueue("later")
    cursor, labels = claims.QueueCursor(["default", "later"]), []
    for _ in range(10):
        labels += take(cursor, 1)
    assert labels[3:] == ["low", "later"]


@pytest.mark.parametrize("seed", range(3))
def test_no_group_gets_two_turns_ahead_of_one_that_waits(seed):
    dice = random.Random(seed)
    sizes = {key: dice.randint(1, 12) for key in range(25)}
    fill(sizes)
    cursor, served = claims.QueueCursor(), Counter()
    while served.total() < sum(sizes.values()):
        for key, number in take(cursor, dice.choice([1, 2, 7, 20])):
            assert number == served[key]
            served[key] += 1
        waiting = [served[key] for key in sizes if served[key] < sizes[key]]
        assert max(waiting, default=0) - min(waiting, default=0) <= 1


def test_no_group_starves_while_new_ones_come_faster_than_they_are_served():
    fill(dict.fromkeys(range(10), 1))
    cursor, served = claims.QueueCursor(), set()
    for turn in range(10):
        served |= {key for key, _ in take(cursor, 1)}
        fill({f"new {turn} {n}": 1 for n in range(5)})
    assert served == set(range(10))


def test_groups_take_turns_under_a_limit_that_they_share():
    fill({"a": 5, "b": 5, "c": 1}, jobs.fair_alone)
    keys = []
    while running := start():
        keys += [row.args[1] for row in running]
        end(running)
    assert sorted(keys[:3]) == ["a", "b", "c"] and keys[3:] == keys[3:5] * 4
    assert set(Job.objects.values_list("state", flat=True)) == {"done"}


def test_a_new_group_has_its_turn_at_a_rate_that_another_has_yet_to_spend():
    fill({"big": 9}, jobs.fair_metered)
    running = start(1)
    fill({"new": 1}, jobs.fair_metered)
    running += start(2)
    assert sorted(row.args[1] for row in running) == ["big", "big", "new"]
