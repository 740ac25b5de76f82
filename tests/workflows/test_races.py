"""Signals and children's ends, raced against a workflow that is going to sleep."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from django_jobs import batch, enqueue_many
from django_jobs.db import clock
from django_jobs.db import connection as store_connection
from django_jobs.models import Job, Step
from django_jobs.store import rows
from django_jobs.store.outcomes import SUSPENDED
from django_jobs.testing import run_jobs
from django_jobs.utils.text import digest
from tests.apps.flows import jobs
from tests.concurrency.support import admit_all, end, start, states
from tests.support import wait_for
from tests.workflows.support import begin, children, go_on
from tests.workflows.test_contention import like_a_worker, on_own_connection, open_transaction

pytestmark = pytest.mark.django_db(transaction=True)
locks_rows = pytest.mark.only_db("postgresql", "mariadb", "mysql")
RACES = 2000


def about_to_wait(count):
    """Running jobs that have looked for the signal "go", found none, and raised to suspend."""
    enqueue_many(jobs.echo.prepare() for _ in range(count))
    running = []
    while len(running) < count:
        running += start()
    wait = {"kind": "signal", "state": "waiting", "signal_hash": digest("go")}
    Step.objects.bulk_create(Step(job=row, started_at=clock.now(), **wait) for row in running)
    return running


def test_no_signal_is_lost_to_a_job_that_is_going_to_sleep():
    running, together = about_to_wait(RACES), threading.Barrier(2, timeout=30)
    rounds = [running[first : first + 10] for first in range(0, RACES, 10)]

    def sender():
        dice = random.Random(1)
        for some in rounds:
            together.wait()
            with transaction.atomic():
                # Extra statements shift the signal and its commit against the worker's own.
                for _ in range(dice.randrange(6)):
                    store_connection.fetch("SELECT 1")
                # PostgreSQL has a statement of its own for a single job.
                assert all(row.signal("go") for row in some[::2])
                Job.objects.filter(pk__in=[row.pk for row in some[1::2]]).signal("go")
                for _ in range(dice.randrange(6)):
                    store_connection.fetch("SELECT 1")

    def worker():
        dice = random.Random(2)
        store_connection.dedicate()
        for some in rounds:
            together.wait()
            for _ in range(dice.randrange(30)):
                store_connection.fetch("SELECT 1")
            while like_a_worker(end, some, SUSPENDED).deferred:
                pass
            like_a_worker(admit_all)

    with ThreadPoolExecutor(2) as pool:
        for racer in [pool.submit(on_own_connection, each) for each in (sender, worker)]:
            racer.result()
    wait_for(lambda: admit_all() or set(states()) == {"queued"}, 5)


@locks_rows
def test_a_signal_that_commits_after_the_job_has_gone_to_sleep_wakes_it():
    running = about_to_wait(1)
    with transaction.atomic(), ThreadPoolExecutor(1) as pool:
        running[0].signal("go")
        # The sender holds no lock on a running job.
        assert not pool.submit(on_own_connection, end, running, SUSPENDED).result().deferred
    assert states() == ["scheduled"]
    admit_all()
    assert states() == ["queued"]


@locks_rows
def test_a_signal_outlives_an_earlier_one_that_is_rolled_back(later):
    row = go_on(jobs.echo.enqueue())
    with open_transaction(lambda: row.signal("go", "rolled back")):
        row.signal("go", "kept")
        assert run_jobs() == 0
    later(1)
    assert go_on(row).result == ["kept"]


@locks_rows
def test_a_child_does_not_wait_for_the_lock_of_its_parent(later):
    row = begin(lambda run: run.call("child", jobs.echo.prepare()))
    children().signal("go", 1)
    with open_transaction(lambda: rows.lock([row.pk], wait=True)):
        assert run_jobs() == 1
    later(1)
    assert go_on(row).result == [1]


@locks_rows
def test_everyone_locks_batches_before_jobs():
    def order_of(action):
        with CaptureQueriesContext(connection) as queries:
            action()
        locking = [query["sql"] for query in queries if "FOR UPDATE" in query["sql"]]
        return ["batch" if "FROM django_jobs_batch" in sql else "job" for sql in locking[:2]]

    parent = begin(lambda run: run.call("child", jobs.echo.prepare()))
    batch([jobs.double.prepare(1)]).enqueue()
    running = start()
    for action in (lambda: end(running), parent.cancel, parent.retry, parent.delete):
        assert order_of(action) == ["batch", "job"]
