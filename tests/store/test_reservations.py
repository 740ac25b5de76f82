from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from django.db import connections

from django_jobs.db import clock, connection
from django_jobs.engine import liveness, record
from django_jobs.housekeeping import tasks
from django_jobs.models import Job, StartMark
from django_jobs.store import reservations, rows
from django_jobs.store.outcomes import DONE, UNSTARTED, Report
from tests.apps.worker import jobs
from tests.worker.watching import claimed_by_the_dead

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.only_db("postgresql")]


def reserve():
    return claimed_by_the_dead(reservations.new_reservation)


def rescue():
    liveness.rescue(clock.after(-liveness.DEAD_AFTER))
    return list(Job.objects.order_by("pk").values_list("state", "attempts"))


def test_only_the_marked_jobs_of_a_dead_worker_fail():
    marked, _ = jobs.quick_once.enqueue(), jobs.quick_once.enqueue()
    assert reservations.mark([marked.pk], reserve()) == {marked.pk}
    assert rescue() == [("failed", 1), ("queued", 0)]


def test_a_job_with_more_attempts_is_charged_one_only_if_it_was_marked():
    marked, _ = jobs.quick.enqueue(), jobs.quick.enqueue()
    reservations.mark([marked.pk], reserve())
    assert [attempts for _, attempts in rescue()] == [1, 0]


def test_an_earlier_claims_mark_says_nothing_of_this_one():
    row = jobs.quick_once.enqueue()
    reservations.mark([row.pk], reserve())
    rescue()
    row.retry()
    reserve()
    assert rescue() == [("queued", 0)]


def test_a_worker_that_was_given_up_can_mark_nothing():
    row, claim = jobs.quick_once.enqueue(), reserve()
    rescue()
    assert reservations.mark([row.pk], claim) == set()
    reserve()
    assert reservations.mark([row.pk], claim) == set()


def test_a_cancelled_job_is_not_marked():
    cancelled, wanted, claim = jobs.quick_once.enqueue(), jobs.quick_once.enqueue(), reserve()
    cancelled.cancel()
    assert reservations.mark([cancelled.pk, wanted.pk], claim) == {wanted.pk}


def test_a_job_that_was_cancelled_before_its_start_does_not_say_that_it_ran():
    row, claim = jobs.quick_once.enqueue(), reserve()
    row.cancel()
    record.record([Report(row.pk, claim, 0, 0, UNSTARTED)], "test")
    row.refresh_from_db()
    assert (row.state, row.attempts, row.started_at) == ("cancelled", 0, None)
    assert "running" not in row.last_error


def test_a_mark_does_not_wait_for_a_locked_row():
    row, claim = jobs.quick_once.enqueue(), reserve()
    other = connections.create_connection("default")
    try:
        other.cursor().execute("BEGIN; SELECT FROM django_jobs_job FOR UPDATE")
        assert reservations.mark([row.pk], claim) == set()
    finally:
        other.close()
    assert reservations.mark([row.pk], claim) == {row.pk}


def test_a_job_is_not_rescued_while_its_mark_is_being_committed():
    row, claim = jobs.quick_once.enqueue(), reserve()
    other = connections.create_connection("default")
    try:
        other.set_autocommit(False)
        other.cursor().execute(reservations._MARK, [[row.pk], claim])
        assert rescue() == [("running", 1)]
        other.commit()
    finally:
        other.close()
    assert rescue() == [("failed", 1)]


def test_a_rescue_sees_a_late_mark_whatever_the_servers_isolation_level(monkeypatch):
    row, claim = jobs.quick_once.enqueue(), reserve()
    lock = rows.lock_with_batches

    def mark_first(*args, **kwargs):
        other = connections.create_connection("default")
        with closing(other):
            other.cursor().execute(reservations._MARK, [[row.pk], claim])
        return lock(*args, **kwargs)

    def rescue_as_a_worker():
        connection.dedicate()
        with closing(connection.current()):
            return rescue()

    monkeypatch.setattr(rows, "lock_with_batches", mark_first)
    monkeypatch.setenv("PGOPTIONS", r"-c default_transaction_isolation=repeatable\ read")
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(rescue_as_a_worker).result() == [("failed", 1)]


def test_housekeeping_keeps_a_mark_until_no_job_has_its_claim():
    first, second, claim = jobs.quick_once.enqueue(), jobs.quick_once.enqueue(), reserve()
    reservations.mark([first.pk, second.pk], claim)
    record.record([Report(first.pk, claim, 1, 1, DONE)], "test")
    tasks.prune()
    assert rescue() == [("done", 1), ("failed", 1)]
    tasks.prune()
    assert not StartMark.objects.exists()
