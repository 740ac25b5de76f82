import pytest

from django_jobs import enqueue_many
from django_jobs.engine import promote
from django_jobs.models import Job
from django_jobs.store import claims, floors
from tests.apps.keys import jobs

pytestmark = pytest.mark.only_db("postgresql")


@pytest.fixture(params=["near", "far"])
def cursor(db, monkeypatch, request):
    """Its polls start at a floor, above a hundred cancelled jobs and one that is scheduled."""
    monkeypatch.setattr(floors, "SLOW", 0)
    if request.param == "far":
        monkeypatch.setattr(floors, "NEAR", 0)
    jobs.plain.using(run_after=60).enqueue()
    enqueue_many(jobs.plain.prepare() for _ in range(floors.OPEN_IDS + 100))
    Job.objects.filter(state="queued").cancel()
    cursor = claims.QueueCursor()
    for _ in range(2):
        cursor.poll()
    cursor.poller._floor_until = float("inf")
    return cursor


def found(cursor, is_full=False):
    cursor.poll(is_full)
    return [job.id for job in cursor.next_jobs]


def test_new_jobs_and_those_that_this_process_queues_are_found_at_once(cursor, later):
    new = jobs.plain.enqueue()
    assert found(cursor) == [new.pk]
    later(61)
    assert cursor.is_due and promote.promote_due(floor=cursor.poller.floor)
    assert found(cursor) == [Job.objects.earliest("id").pk]


def test_an_old_job_that_another_process_queues_waits_for_a_full_poll(cursor):
    old = Job.objects.filter(state="cancelled").earliest("id")
    Job.objects.filter(pk=old.pk).update(state="queued")
    assert (found(cursor), found(cursor, is_full=True)) == ([], [old.pk])


def test_no_claim_starts_below_the_floor_on_a_guess(cursor):
    jobs.plain.enqueue()
    found(cursor)
    assert not cursor.guess()
    found(cursor, is_full=True)
    assert cursor.guess()
