import pytest
from asgiref.sync import async_to_sync
from django.db import transaction

from django_jobs import JobFailed, PayloadError
from django_jobs.models import Job
from django_jobs.testing import run_jobs
from tests.apps.flows import jobs
from tests.workflows.support import begin, go_on, prepare

committing = pytest.mark.django_db(transaction=True)


@pytest.fixture(params=["sync", "async"])
def get_result(request):
    return Job.get_result if request.param == "sync" else async_to_sync(Job.aget_result)


def test_it_returns_the_result_or_raises(db, get_result):
    jobs.broken.add(1)
    done, failed = jobs.double.enqueue(2), jobs.double.enqueue(1)
    unstored, cancelled = jobs.unstorable.enqueue(), jobs.double.enqueue(3)
    cancelled.cancel()
    run_jobs(raise_errors=False)
    assert get_result(done) == 4
    with pytest.raises(JobFailed, match="failed: 1 is broken") as raised:
        get_result(failed)
    assert raised.value.job == failed
    with pytest.raises(JobFailed, match="was cancelled"):
        get_result(cancelled)
    with pytest.raises(PayloadError, match="not stored"):
        get_result(unstored)


def test_it_follows_a_merge(db):
    rows = [prepare(lambda run: "one", kind=jobs.unique).enqueue() for _ in range(2)]
    assert (go_on(rows[1]).state, rows[1].get_result()) == ("cancelled", "one")


@committing
def test_it_times_out(get_result):
    with pytest.raises(TimeoutError, match="still queued after 10 ms"):
        get_result(jobs.double.enqueue(1), timeout=0.01)


@pytest.mark.once
def test_it_says_when_the_job_is_gone(db):
    row = jobs.double.enqueue(1)
    Job.objects.all().delete()
    with pytest.raises(Job.DoesNotExist, match="has been deleted"):
        row.get_result()


@pytest.mark.once
def test_inside_a_job_it_points_to_call(db):
    row = begin(lambda run: jobs.double.enqueue(1).get_result(), kind=jobs.once)
    assert "Use current_job().call()" in row.last_error


@committing
def test_it_refuses_to_wait_for_what_its_own_transaction_holds_back():
    waiting = go_on(jobs.echo.enqueue())
    with transaction.atomic():
        waiting.signal("go")
        for row in (waiting, jobs.double.enqueue(1)):
            with pytest.raises(RuntimeError, match="until this transaction commits"):
                row.get_result()


@committing
@pytest.mark.only_db("postgresql", "mariadb", "mysql")
def test_another_transaction_may_wait():
    row = jobs.double.enqueue(1)
    with transaction.atomic(), pytest.raises(TimeoutError):
        jobs.double.enqueue(2)
        row.get_result(timeout=0.01)
