"""A job with one attempt never starts twice, and a dead worker fails few that had not started."""

import signal
from collections import Counter

import pytest
from django.db import connection

from django_jobs import enqueue_many
from django_jobs.db import clock
from django_jobs.engine import liveness
from django_jobs.models import Job, StartMark, Worker
from tests.apps.worker import jobs
from tests.apps.worker.stage import notes
from tests.support import wait_for
from tests.worker.watching import SLOW, all_end

COUNT = 1500


def starts():
    return Counter(note.id for note in notes("start"))


def assert_each_ran_once():
    assert starts() == dict.fromkeys(Job.objects.values_list("pk", flat=True), 1)
    assert set(Job.objects.values_list("state", "attempts")) == {("done", 1)}


def test_a_killed_worker_fails_at_most_5_ms_of_unstarted_jobs(start):
    enqueue_many(jobs.quick_once.prepare(number == COUNT // 2) for number in range(COUNT))
    assert start().wait(SLOW) == -signal.SIGKILL
    Worker.objects.update(heartbeat_at=clock.after(-60))
    liveness.rescue(clock.after(-liveness.DEAD_AFTER))
    assert start("--burst").wait(SLOW) == 0

    all_end()
    counts, failed = starts(), Job.objects.filter(state="failed").values_list("pk", flat=True)
    assert set(counts.values()) == {1}
    assert 1 <= len(failed) < COUNT // 2
    assert len(set(failed) - set(counts)) <= 25
    assert len(set(failed) | set(counts)) == COUNT


@pytest.mark.parametrize("queries", [True, False])
def test_a_killed_worker_fails_no_unstarted_job_that_takes_over_5_ms(start, queries, db_name):
    enqueue_many(jobs.slower_once.prepare(queries, number == 80) for number in range(120))
    assert start().wait(SLOW) == -signal.SIGKILL
    assert StartMark.objects.exists() == (queries and db_name == "postgresql")
    liveness.rescue(clock.after(1))

    ended = Job.objects.exclude(state="queued").values_list("pk", flat=True)
    assert starts() == dict.fromkeys(ended, 1)
    assert set(Job.objects.filter(state="queued").values_list("attempts", flat=True)) == {0}


def test_a_shutdown_puts_back_all_that_has_not_started(start):
    enqueue_many(jobs.quick_once.prepare() for _ in range(COUNT))
    process = start()
    wait_for(lambda: len(starts()) > 100, SLOW)
    process.signal(signal.SIGTERM)
    assert process.wait(SLOW) == 0
    assert start("--burst").wait(SLOW) == 0
    assert_each_ran_once()


@pytest.mark.only_db("postgresql")
@pytest.mark.parametrize("database", [{}, {"AUTOCOMMIT": False}, {"CONN_MAX_AGE": None}])
def test_quick_jobs_are_reserved_and_marked_in_sets(start, database):
    enqueue_many(jobs.quick_once.prepare() for _ in range(COUNT))
    assert start("--burst", settings={"DATABASES": {"default": database}}).wait(SLOW) == 0
    assert_each_ran_once()
    assert StartMark.objects.exists()


@pytest.mark.only_db("postgresql")
@pytest.mark.parametrize("trouble", ["RAISE 'No marks.'", "PERFORM pg_sleep(0.3)"])
def test_jobs_go_on_while_their_marks_fail_or_outlast_the_lease(start, trouble):
    enqueue_many(jobs.quick_once.prepare() for _ in range(300))
    with connection.cursor() as cursor:
        cursor.execute(
            f"""CREATE FUNCTION trouble() RETURNS trigger LANGUAGE plpgsql
                AS $$ BEGIN {trouble}; RETURN NULL; END $$;
            CREATE TRIGGER trouble AFTER INSERT ON django_jobs_startmark
                EXECUTE FUNCTION trouble()"""
        )
        try:
            start()
            all_end()
        finally:
            cursor.execute("DROP FUNCTION trouble CASCADE")
    assert_each_ran_once()


@pytest.mark.parametrize("threads", [1, 2])
def test_a_claim_that_was_sized_for_other_jobs_does_not_put_them_all_at_risk(start, threads):
    process = start("--threads", threads)
    enqueue_many(jobs.nothing.prepare() for _ in range(2000))
    all_end()
    enqueue_many(jobs.quick_once.prepare(number == 0) for number in range(500))
    assert process.wait(SLOW) == -signal.SIGKILL
    liveness.rescue(clock.after(1))
    failed = Job.objects.filter(state="failed").exclude(pk__in=list(starts()))
    assert failed.count() <= 25 * threads


@pytest.mark.only_db("postgresql")
def test_each_job_of_a_set_is_sure_of_its_connection_before_it_starts(start):
    enqueue_many(jobs.query_once.prepare(number % 25 == 0) for number in range(500))
    assert start("--burst").wait(SLOW) == 0
    assert [note.is_connected for note in notes("start")] == [True] * 500
