import pytest
from django.db import transaction

from django_jobs import Fail, batch, chain
from django_jobs.models import Job
from django_jobs.testing import run_jobs
from tests.apps.keys import jobs
from tests.concurrency.support import ERROR, end, start, states

pytestmark = pytest.mark.usefixtures("ran")


def links(labels):
    return chain(jobs.plain.prepare(label) for label in labels)


def test_links_run_in_turn_and_wait_through_retries(ran):
    jobs.plans["b"] = [ValueError()]
    rows = chain(links("ab"), jobs.plain.using(priority=9).prepare("c")).enqueue()
    assert [row.state for row in rows] == ["queued", "blocked", "blocked"]
    run_jobs(scheduled=True, raise_errors=False)
    assert ran == ["a", "b", "b", "c"]


def test_a_chain_can_be_enqueued_twice_and_rolls_back_whole(ran):
    prepared = links("ab")
    prepared.enqueue()
    with transaction.atomic():
        prepared.enqueue()
        transaction.set_rollback(True)
    prepared.enqueue()
    run_jobs()
    assert sorted(ran) == ["a", "a", "b", "b"]


def test_a_failure_cancels_the_later_links_and_a_retry_brings_them_back(ran):
    jobs.plans["b"] = [Fail("No.")]
    _, failed, third, _ = links("abcd").enqueue()
    run_jobs(raise_errors=False)
    assert states() == ["done", "failed", "cancelled", "cancelled"]
    assert not third.retry()
    assert f"#{failed.pk} failed" in third.last_error
    assert failed.retry()
    run_jobs()
    assert ran == ["a", "b", "b", "c", "d"]


def test_a_waiting_link_can_be_cancelled_and_retried_before_or_after_its_turn(ran):
    _, second, _ = links("abc").enqueue()
    second.cancel()
    second.retry()
    assert states() == ["queued", "blocked", "blocked"]
    second.cancel()
    run_jobs()
    assert states() == ["done", "cancelled", "cancelled"]
    second.retry()
    run_jobs()
    assert ran == ["a", "b", "c"]


def test_a_link_that_was_cancelled_on_purpose_does_not_come_back_with_another(ran):
    jobs.plans["a"] = [Fail("No.")]
    first, _, third = links("abc").enqueue()
    third.cancel()
    run_jobs(raise_errors=False)
    first.retry()
    run_jobs()
    assert states() == ["done", "done", "cancelled"]


def test_a_chain_cancelled_whole_while_it_runs_comes_back_with_its_first_link(ran):
    first, *_ = links("abc").enqueue()
    running = start()
    assert Job.objects.cancel() == 3
    end(running, ERROR)
    first.retry()
    run_jobs()
    assert ran == ["a", "b", "c"]


def test_a_cancelled_link_that_finishes_all_the_same_does_not_start_the_next():
    first, _ = links("ab").enqueue()
    running = start()
    first.cancel()
    end(running)
    assert (start(), states()) == ([], ["done", "cancelled"])


def test_a_chain_does_not_get_past_a_deleted_link(ran):
    _, second, third = links("abc").enqueue()
    second.delete()
    run_jobs()
    assert not third.retry()
    assert (ran, states()) == (["a"], ["done", "cancelled"])


def test_deleting_a_link_that_is_done_changes_nothing(ran):
    first, *_ = links("abc").enqueue()
    end(start())
    first.delete()
    run_jobs()
    assert ran == ["b", "c"]


def test_a_delayed_link_keeps_its_delay_when_it_comes_back(ran, later):
    jobs.plans["a"] = [Fail("No.")]
    chain(jobs.plain.prepare("a"), jobs.plain.using(run_after=60).prepare("b")).enqueue()
    run_jobs(raise_errors=False)
    Job.objects.retry()
    run_jobs()
    assert states() == ["done", "scheduled"]
    later(61)
    assert run_jobs() == 1


def test_a_chain_of_more_than_a_chunk_is_cancelled_retried_and_deleted_whole():
    batch([links(range(1100))]).enqueue()
    assert (Job.objects.cancel(), Job.objects.retry()) == (1100, 1100)
    assert states() == ["queued"] + ["blocked"] * 1099
    assert (Job.objects.all().delete()[0], states()) == (1100, [])


@pytest.mark.once
@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([], "at least one call"),
        ([jobs.plain], r"my_job.prepare\(...\)"),
        (["shop.jobs.charge"], "not str"),
        ([batch([])], "cannot hold a batch"),
    ],
)
def test_a_chain_takes_only_calls(given, message):
    with pytest.raises((TypeError, ValueError), match=message):
        chain(*given)
