"""A job with one attempt never starts twice, and a dead worker fails few that had not started."""

import signal
from collections import Counter

import pytest
from django.db import connection

from django_jobs import enqueue_many
from django_jobs.db import clock
from django_jobs.engine import liveness
from django_jobs.models import Job, Worker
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
    assert Job.objects.filter(marked_claim__lt=0).exists()


@pytest.mark.only_db("postgresql")
def test_no_job_starts_while_its_mark_is_refused(start):
    enqueue_many(jobs.quick_once.prepare() for _ in range(COUNT))
    with connection.cursor() as cursor:
        cursor.execute("ALTER TABLE django_jobs_job ADD CONSTRAINT no CHECK (marked_claim IS NULL)")
        try:
            process = start()
            process.wait_for_output('constraint "no"', SLOW)
            assert len(starts()) < COUNT
        finally:
            cursor.execute("ALTER TABLE django_jobs_job DROP CONSTRAINT no")
    all_end()
    assert_each_ran_once()
