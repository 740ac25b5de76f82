"""Which outcomes of jobs under a limit may wait to be recorded with others."""

import pytest

from django_jobs import enqueue_many
from django_jobs.concurrency import starts
from django_jobs.store import claims
from django_jobs.store.outcomes import DONE, Report
from django_jobs.worker.recorder import can_wait
from tests.apps.keys import jobs
from tests.concurrency.support import ERROR, admit_all, start

pytestmark = pytest.mark.usefixtures("ran")


def can_the_next_wait(outcome=DONE, count=1):
    admit_all()
    cursor = claims.QueueCursor()
    cursor.poll()
    claimed_jobs = cursor.claim(count, claims.new_claim(), None)
    report = Report(claimed_jobs[0].id, 1, 1, 2, outcome, claimed_jobs[0].name)
    return can_wait(report, [report.claim] if starts.check(claimed_jobs).has_spare_places else [])


@pytest.mark.parametrize("kind", [jobs.roomy, jobs.generous], ids=str)
def test_a_success_that_no_job_waits_for_can_wait_and_a_failure_cannot(kind):
    enqueue_many(kind.prepare() for _ in range(2))
    assert can_the_next_wait()
    assert not can_the_next_wait(ERROR)


@pytest.mark.parametrize("kind", [jobs.pair, jobs.guarded, jobs.ordered_roomy], ids=str)
def test_a_scarce_place_a_breaker_and_a_key_hear_of_a_success_at_once(kind):
    kind.enqueue()
    assert not can_the_next_wait()


def test_places_are_freed_at_once_when_over_half_of_them_are_taken():
    enqueue_many(jobs.roomy.prepare() for _ in range(20))
    assert len(start(9)) == 9
    assert can_the_next_wait()
    assert not can_the_next_wait()


def test_one_tenant_with_scarce_places_counts_for_the_whole_claim():
    enqueue_many(jobs.timed_twenty.prepare(key) for key in [1] * 15 + [2])
    assert not can_the_next_wait(count=16)
