from decimal import Decimal

import pytest
from django.db import transaction

from django_jobs import PayloadError
from django_jobs.models import Job, Signal
from django_jobs.testing import run_jobs
from tests.apps.flows import jobs
from tests.apps.flows.models import Item
from tests.workflows.support import begin, go_on, prepare

pytestmark = pytest.mark.django_db


def approval(run, *args):
    return run.wait_for("approved", timeout=60)


def test_a_signal_resumes_the_job_with_its_data():
    row = begin(approval)
    assert row.signal("approved", {"total": Decimal("1.50")}) is True
    assert go_on(row).result == {"total": Decimal("1.50")}
    assert not Signal.objects.exists()


def test_the_nth_wait_gets_the_nth_signal_whenever_it_was_sent():
    row = jobs.echo.enqueue(3)
    row.signal("go", 1)
    row.signal("go", 2)
    assert go_on(row).is_waiting
    row.signal("go", 3)
    assert go_on(row).result == [1, 2, 3]


def test_a_signal_that_comes_as_the_job_goes_to_sleep_wakes_it():
    def body(run):
        try:
            return approval(run)
        except BaseException:
            Job.objects.filter(pk=run.id).signal("approved", "just in time")
            raise

    assert begin(body).result == "just in time"


def test_a_signal_of_another_name_does_not_wake_the_job():
    row = begin(approval)
    row.signal("Approved")
    assert run_jobs() == 0


def test_a_signal_is_rolled_back_with_its_transaction():
    row = begin(approval)
    with transaction.atomic():
        row.signal("approved")
        transaction.set_rollback(True)
    assert go_on(row).is_waiting


def test_a_queryset_signals_the_jobs_that_have_not_ended():
    item = Item.objects.create()
    ended, waiting = begin(lambda run, item: None, item), begin(approval, item)
    other = begin(approval)
    assert Job.objects.about(item).signal("approved", 1) == 1
    assert ended.signal("approved") is False
    assert (go_on(waiting).result, go_on(other).is_waiting) == (1, True)


def test_a_signal_follows_a_job_that_is_merged():
    first, second = (prepare(approval, kind=jobs.unique).enqueue() for _ in range(2))
    second.signal("approved", "yes")
    assert go_on(first).result == "yes"


def test_a_timeout_stays_one_and_a_later_signal_goes_to_the_next_wait(later):
    def body(run):
        try:
            return approval(run)
        except TimeoutError:
            return "late", run.wait_for("approved")

    row = begin(body)
    later(61)
    assert go_on(row).is_waiting
    row.signal("approved", 1)
    assert go_on(row).result == ("late", 1)


def test_an_uncaught_timeout_fails_the_job_at_once_and_a_retry_waits_again():
    row = go_on(begin(approval), scheduled=True)
    assert (row.state, row.attempts) == ("failed", 1)
    assert "TimeoutError: The signal 'approved' did not come in time." in row.last_error
    row.retry()
    assert go_on(row).is_waiting
    row.signal("approved", 1)
    assert go_on(row).result == 1


def test_an_error_in_the_handler_of_a_timeout_does_not_bring_the_wait_back():
    def body(run):
        try:
            approval(run)
        except TimeoutError:
            return 1 / len(jobs.broken)

    row = go_on(begin(body, kind=jobs.once), scheduled=True)
    jobs.broken.add("mended")
    row.retry()
    assert go_on(row).result == 1


@pytest.mark.once
def test_a_timeout_of_zero_only_looks():
    assert begin(lambda run: run.wait_for("go", timeout=0)).state == "failed"


@pytest.mark.once
def test_data_that_cannot_be_stored_is_refused():
    with pytest.raises(PayloadError, match="Cannot send the signal 'go'"):
        jobs.echo.enqueue().signal("go", object())


def test_signals_are_deleted_with_their_job():
    row = jobs.echo.enqueue()
    row.signal("go")
    row.delete()
    assert not Signal.objects.exists()


@pytest.mark.django_db(transaction=True)
def test_the_sync_driver_skips_sleeps_and_waits_for_signals(settings):
    settings.DJANGO_JOBS = {"DRIVER": "sync"}
    row = jobs.whole.enqueue(3)
    row.signal("factor", 10)
    assert row.get_result(timeout=0) == 120
