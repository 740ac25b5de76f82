"""Outages, poolers and other ways to reach the database."""

import time
from datetime import datetime

import pytest
from django.db import connection

from django_jobs import batch, chain, enqueue_many
from django_jobs.engine.liveness import DEAD_AFTER
from django_jobs.models import Job, Worker
from tests.apps.worker import jobs
from tests.apps.worker.models import Tally
from tests.apps.worker.stage import cue, notes
from tests.support import wait_for
from tests.worker.watching import ODD, SLOW, fresh, let_pass, reaches, since, started

on_servers = pytest.mark.only_db("postgresql", "mariadb", "mysql")
on_postgresql = pytest.mark.only_db("postgresql")


def drop(connection_id):
    query = "KILL %s" if connection.vendor == "mysql" else "SELECT pg_terminate_backend(%s, 10000)"
    with connection.cursor() as cursor:
        cursor.execute(query, [connection_id])


@on_servers
def test_jobs_share_a_connection_and_pay_nothing_when_it_drops(start, points):
    start()
    first, second = (reaches("done", jobs.count.enqueue()) for _ in range(2))
    assert first.result == second.result
    drop(second.result)
    third = reaches("done", jobs.count.enqueue())
    assert (third.attempts, third.refunds, points()) == (1, 0, 3)


@on_servers
def test_a_worker_rides_out_restarts_and_no_job_repeats(private_db, start):
    Tally.objects.create(name="points")
    private_db.stop()
    process = start("--threads", "2")
    process.wait_for_output("The database does not answer", SLOW)
    private_db.start()
    connection.close()
    reaches("done", jobs.count.enqueue())

    private_db.restart()
    connection.close()
    ending, lasting = jobs.hold.enqueue("during"), jobs.hold_then_count.enqueue("after")
    started(ending), started(lasting)
    waiting = jobs.count.enqueue()
    private_db.crash()
    cue("during")
    wait_for(lambda: notes("end", ending))
    process.wait_for_output("will keep trying the database")
    private_db.start()
    back = time.monotonic()
    connection.close()
    assert started(waiting).at - back < 2
    cue("after")
    reaches("done", ending, lasting, waiting)
    assert list(Job.objects.values_list("attempts", "refunds")) == [(1, 0)] * 4
    assert (len(notes("start")), Tally.of("points")) == (4, 3)
    assert process.stop() == 0


@on_postgresql
def test_a_long_outage_counts_against_no_worker_but_stops_jobs_that_hold_a_key(private_db, start):
    plain, keyed = jobs.hold.using(queue_name="plain").enqueue(), jobs.hold_key.enqueue()
    start("--queue", "plain"), start("--queue", "default")
    started(plain), started(keyed)
    private_db.freeze()
    frozen = time.monotonic()
    wait_for(lambda: notes("end", keyed), timeout=DEAD_AFTER - 1)
    let_pass(DEAD_AFTER + 2, frozen)
    private_db.thaw()
    started(keyed, times=2)
    let_pass(2, time.monotonic())
    cue()
    reaches("done", plain, keyed)
    assert (plain.attempts, keyed.attempts, len(notes("start", plain))) == (1, 1, 1)
    assert not Worker.objects.exclude(lost_at=None).exists()


@on_postgresql
def test_a_claim_whose_answer_is_lost_is_given_back_uncharged(start):
    row = jobs.quick.enqueue()
    process = start(settings=ODD, env={"LOSE_A_CLAIM": 1})
    assert (reaches("done", row).attempts, row.history.count()) == (1, 0)
    assert "The answer was lost" in process.output


def run_one_of_everything(points):
    enqueue_many(jobs.count.prepare() for _ in range(50))
    links = chain(jobs.award.prepare(), jobs.award_in_order.prepare())
    group = batch([links, jobs.hold_async.prepare(), jobs.report_progress.prepare()]).enqueue()
    failing, delayed = jobs.fail.enqueue(), jobs.quick.using(run_after=0.5).enqueue()
    cue()
    wait_for(lambda: not Job.objects.filter(finished_at=None).exists(), SLOW)
    assert (fresh(group).done, fresh(failing).history.count(), points()) == (3, 5, 52)
    assert Job.objects.exclude(state="done", attempts=1).get() == failing
    assert fresh(delayed).started_at >= delayed.run_after


@on_postgresql
@pytest.mark.parametrize(
    "options",
    [{"pool": {"min_size": 1, "max_size": 2}}, {"server_side_binding": True}],
    ids=["pool", "server-side binding"],
)
def test_connection_options(start, points, options):
    process = start("--threads", "3", settings={"DATABASES": {"default": {"OPTIONS": options}}})
    run_one_of_everything(points)
    assert process.stop() == 0
    assert "keep trying" not in process.output


@on_postgresql
def test_connection_options_with_a_pool_work_goes_on_soon_after_a_restart(private_db, start):
    Tally.objects.create(name="points")
    process = start(settings={"DATABASES": {"default": {"OPTIONS": {"pool": {"min_size": 6}}}}})
    reaches("done", jobs.count.enqueue())
    private_db.stop()
    process.wait_for_output("will keep trying the database")
    private_db.start()
    connection.close()
    row, back = jobs.count.enqueue(), time.monotonic()
    # By itself, the pool would take 31 seconds to find that its six connections are dead.
    assert started(row).at - back < 10


@on_postgresql
def test_pgbouncer_in_transaction_mode(pgbouncer, start, points):
    process = start("--threads", "3", settings=pgbouncer.settings)
    run_one_of_everything(points)
    asked = time.monotonic()
    started(jobs.quick.enqueue())
    assert since(asked) < 3
    assert process.stop() == 0
    assert "keep trying" not in process.output


@pytest.mark.posix
def test_a_project_without_time_zone_support(settings, start, points):
    """On Windows, Django cannot give a process another time zone than the system's."""
    settings.USE_TZ, settings.TIME_ZONE = False, "Pacific/Auckland"
    start()
    run_one_of_everything(points)
    assert abs((datetime.now() - Worker.objects.get().heartbeat_at).total_seconds()) < 60


@pytest.mark.only_db("postgresql")
def test_a_job_that_enqueues_another_does_not_have_its_session_reset(start):
    for _ in range(5):
        jobs.enqueue_another.enqueue()
    assert start("--burst", "--queue", "default").wait(SLOW) == 0
    assert [note.resets for note in notes("start")] == [0] * 5
