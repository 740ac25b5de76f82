import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import OperationalError, connection, transaction

from django_jobs import batch, chain, enqueue_many
from django_jobs.engine.service import Service
from django_jobs.models import Job, Worker
from tests.apps.worker import jobs
from tests.apps.worker.stage import cue, notes
from tests.support import wait_for
from tests.worker.watching import ODD, SLOW, fresh, let_pass, reaches, since, started


@pytest.mark.once
def test_a_short_job_does_not_wait_behind_a_long_one_that_used_to_be_quick(start):
    start("--processes", "2")
    cue("at once")
    warm = [jobs.hold.enqueue("both are up") for _ in range(2)]
    wait_for(lambda: len(notes("start")) == 2, SLOW)
    cue("both are up")
    enqueue_many(jobs.hold.prepare("at once") for _ in range(200))
    wait_for(lambda: not Job.objects.exclude(state="done").exists())
    with transaction.atomic():
        long, *short = [jobs.hold.enqueue(name) for name in ["go", *["at once"] * 9]]
    reaches("done", *short, *warm)
    assert max(started(row).at for row in short) - started(long).at < 1
    assert [row.attempts for row in short] == [1] * 9


def test_what_a_job_leaves_behind_does_not_reach_the_next(start, points):
    messy, tidy = jobs.make_a_mess.enqueue(), jobs.look_around.enqueue()
    process = start()
    assert reaches("done", tidy, messy).result == ("en-us", "UTC", False)
    assert points() == 1
    assert "left a transaction open" in process.output

    reporting = jobs.report_progress.enqueue()
    wait_for(lambda: fresh(reporting).progress == (3, 10))
    cue()
    assert process.stop() == 0


@pytest.mark.once
@pytest.mark.windows
def test_a_job_may_open_a_pool_and_an_error_tracker_sees_exceptions_in_the_child(start):
    pooled, failing = jobs.use_a_pool.enqueue(), jobs.fail.enqueue()
    tracker = {"tracker": {"class": "tests.worker.oddities.ErrorTracker"}}
    logging = {"version": 1, "handlers": tracker, "root": {"handlers": ["tracker"]}}
    # Python warns of any fork() in a process with threads.
    process = start("--burst", settings={"LOGGING": logging, **ODD}, env={"PYTHONWARNINGS": ""})
    assert process.wait(SLOW) == 0
    assert fresh(pooled).result == [1, 2]
    tracked = notes("tracked", failing)
    assert [(one.error, one.has_frames) for one in tracked] == [
        ("ValueError('No good.')", True)
    ] * 5
    assert tracked[0].pid not in (process.pid, os.getpid())


@pytest.mark.only_db("postgresql", "mariadb", "mysql")
def test_a_transaction_that_locks_a_job_delays_that_job_alone(start):
    process = start()
    running = jobs.hold.enqueue()
    started(running)
    waiting, *others = [jobs.quick.enqueue() for _ in range(20)]
    with transaction.atomic():
        for row in (running, waiting):
            Job.objects.select_for_update().get(pk=row.pk)
        cue()
        reaches("done", *others)
        assert (fresh(running).state, fresh(waiting).state) == ("running", "queued")
    reaches("done", running, waiting)
    assert len(notes("start")) == 21
    assert "ERROR" not in process.output


@pytest.mark.only_db("postgresql")
def test_the_outcome_of_a_locked_job_is_not_tried_in_a_tight_loop(start):
    def transactions():
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_stat_clear_snapshot()")
            cursor.execute(
                "SELECT xact_commit + xact_rollback FROM pg_stat_database"
                " WHERE datname = current_database()"
            )
            return cursor.fetchone()[0]

    start()
    started(running := jobs.hold.enqueue())
    with transaction.atomic():
        Job.objects.select_for_update().get(pk=running.pk)
        before, began = transactions(), time.monotonic()
        cue()
        let_pass(3, began)
        assert (transactions() - before) / since(began) < 150
    reaches("done", running)


@pytest.mark.only_db("sqlite", "mariadb", "mysql")
def test_no_lock_error_reaches_producers_or_jobs(start, points):
    def produce(_):
        for _ in range(15):
            with transaction.atomic():
                jobs.read_then_write.enqueue()
                jobs.award_in_order.enqueue()
            members = [chain(jobs.award.prepare(), jobs.nothing.prepare()), jobs.nothing.prepare()]
            batch(members).enqueue()
            (row := jobs.nothing.enqueue()).cancel()
            row.retry()
        connection.close()

    processes = [start("--threads", "2") for _ in range(2)]
    wait_for(lambda: Worker.objects.count() == 2, SLOW)
    reaches("done", jobs.nothing.enqueue())
    with ThreadPoolExecutor() as producers:
        list(producers.map(produce, range(2)))
    wait_for(lambda: not Job.objects.filter(finished_at=None).exists(), SLOW)
    assert points() == 90
    assert not Job.objects.filter(refunds__gt=0).exists()
    assert not any("ERROR" in process.output for process in processes)


@pytest.mark.only_db("sqlite")
def test_an_idle_worker_writes_only_its_heartbeat(start):
    def commits():
        with open(connection.settings_dict["NAME"], "rb") as file:
            return int.from_bytes(file.read(28)[24:])

    start()
    reaches("done", jobs.nothing.enqueue())
    connection.close()
    before = commits()
    let_pass(3, time.monotonic())
    assert commits() - before <= 2


@pytest.mark.once
def test_large_jobs_get_through_after_a_run_of_small_ones(start):
    with transaction.atomic():
        enqueue_many(jobs.nothing.prepare() for _ in range(600))
        enqueue_many(jobs.nothing.prepare("x" * 1_000_000) for _ in range(60))
    assert start("--burst", "-v", "0").wait(SLOW) == 0
    assert Job.objects.filter(state="done", attempts=1).count() == 660


@pytest.mark.once
def test_a_loop_goes_on_whatever_its_step_raises(transactional_db, caplog):
    errors = [SystemExit(1), OperationalError("Gone."), OperationalError("Gone.")]
    recovered, times = threading.Event(), []

    class Unlucky(Service):
        def step(self):
            times.append(time.monotonic())
            if errors:
                raise errors.pop(0)
            recovered.set()
            return 60

    loop = Unlucky("test loop")
    loop.start()
    assert recovered.wait(30)
    loop.stop()
    loop.join()
    assert [record.levelname for record in caplog.records] == ["ERROR", "WARNING"]
    assert times[-1] - times[0] > 1
