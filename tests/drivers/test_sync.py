import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import pytest
from django.db import connection, transaction
from django.db.models import F

from django_jobs.db.connection import dedicate
from django_jobs.models import Job
from django_jobs.testing import run_jobs
from tests.apps.drivers import jobs
from tests.apps.drivers.models import Mark
from tests.drivers.helpers import marks

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture(autouse=True)
def _sync(settings):
    settings.DJANGO_JOBS = {"DRIVER": "sync", "QUEUES": {"real": "database"}}


@pytest.mark.only_db("postgresql", "mariadb", "mysql")
def test_callers_that_race_for_each_others_jobs_see_no_error():
    def enqueue_some(caller):
        with closing(connection):
            for number in range(100):
                jobs.mark.enqueue(f"{caller} {number}")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(enqueue_some, range(4)))
    assert Mark.objects.count() == Job.objects.filter(state="done").count() == 400


def test_a_job_runs_right_after_the_commit_whatever_its_delay():
    with transaction.atomic():
        jobs.mark.using(run_after=timedelta(days=1)).enqueue("ran")
        assert marks() == []

    assert marks() == ["ran"]


def test_it_leaves_the_queues_of_other_drivers_alone():
    jobs.mark.using(queue_name="real").enqueue("now")
    jobs.mark.using(queue_name="real", run_after=60).enqueue("later")

    jobs.mark.enqueue("sync")

    assert marks() == ["sync"]


def test_a_failure_is_raised_in_its_caller_and_in_no_other():
    with pytest.raises(Mark.DoesNotExist), transaction.atomic():
        row = jobs.needs.enqueue("missing")
        jobs.mark.enqueue("same transaction")
    row.refresh_from_db()
    assert (row.state, row.attempts, marks()) == ("failed", 2, ["same transaction"])

    jobs.mark.enqueue("unrelated")


def test_a_job_left_by_another_driver_fails_without_troubling_the_caller():
    jobs.needs.using(queue_name="real").enqueue("missing")
    Job.objects.update(queue_name="default", enqueued_at=F("enqueued_at") - timedelta(days=1))

    jobs.mark.enqueue("unrelated")

    assert sorted(Job.objects.values_list("state", flat=True)) == ["done", "failed"]


def test_a_job_that_a_worker_began_fails_without_troubling_the_caller():
    row = jobs.needs.using(queue_name="real").enqueue("missing")
    row.history.create(
        number=1, worker_name="host:1", started_at=row.enqueued_at, finished_at=row.enqueued_at
    )
    Job.objects.update(queue_name="default", attempts=1)

    jobs.mark.enqueue("unrelated")

    assert sorted(Job.objects.values_list("state", flat=True)) == ["done", "failed"]


def test_a_job_that_always_enqueues_itself_is_stopped(monkeypatch):
    monkeypatch.setattr("django_jobs.drivers.sync.MAX_FOLLOW_UPS", 5)

    with pytest.raises(RuntimeError, match=r"jobs\.again\. The sync driver ignores delays"):
        jobs.again.enqueue()

    assert not Job.objects.filter(finished_at=None).exists()


def test_a_workers_own_threads_run_no_job():
    def enqueue():
        dedicate()
        jobs.mark.enqueue("")
        connection.close()

    thread = threading.Thread(target=enqueue)
    thread.start()
    thread.join()

    assert Job.objects.get().state == "queued"


def test_run_jobs_keeps_its_own_rules():
    jobs.needs.using(queue_name="real").enqueue("missing")
    Job.objects.update(queue_name="default")

    assert run_jobs(raise_errors=False, scheduled=True) == 2
