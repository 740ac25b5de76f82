from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_jobs import monitoring
from django_jobs.admin import failures
from django_jobs.housekeeping import failure_hashes
from django_jobs.models import Job
from django_jobs.testing import run_jobs
from tests.admin.support import FAILURES, confirm, listed, states, stored
from tests.apps.backoffice import jobs
from tests.apps.backoffice.models import Customer


def refused(*reasons):
    made = [jobs.refuse.enqueue(reason) for reason in reasons]
    run_jobs(raise_errors=False)
    return [Job.objects.get(pk=job.pk) for job in made]


def test_each_reason_is_a_group_that_is_retried_alone(admin_client):
    first, second, _ = refused("HTTP 404 for lead 1", "HTTP 404 for lead 22", "HTTP 503 for lead 1")

    text = admin_client.get(FAILURES).text
    assert "Retry all 2" in text and "HTTP 404" in text and "HTTP 503" in text
    assert listed(admin_client, failure=first.failure_hash) == [second.pk, first.pk]
    admin_client.post(f"{FAILURES}?failure={first.failure_hash}", {"action": "retry"})

    assert states() == ["queued", "queued", "failed"]


def test_the_names_of_records_split_no_group(db):
    for name in ("Ada", "Harbour Hotel"):
        jobs.bill.enqueue(Customer.objects.create(name=name))
    run_jobs(raise_errors=False)

    assert [group.count for group in monitoring.failures()] == [2]


def test_a_job_that_fails_again_for_another_reason_changes_its_group(db):
    job, _ = refused("No address", "No address")
    Job.objects.filter(pk=job.pk).update(payload='[["No VAT number"],{}]')
    job.retry()
    assert [group.count for group in monitoring.failures()] == [1]

    run_jobs(raise_errors=False)

    assert {g.last_error for g in monitoring.failures()} == {"No address", "No VAT number"}


def test_a_group_is_deleted_once_that_is_confirmed(staff):
    job, *_ = refused("No address", "No address", "No VAT number")
    url = f"{FAILURES}?failure={job.failure_hash}&next={FAILURES}"
    assert staff("view_job", "retry_job").post(url, {"action": "delete"}).status_code == 403
    client = staff("view_job", "delete_job")

    question = client.post(url, {"action": "delete"})
    assert "Delete: 2 jobs" in question.text
    assert question.context["back"] == FAILURES
    refused("No address")

    assert "Deleted 2 jobs." in confirm(client, url, question).text
    assert Job.objects.count() == 2


def test_an_action_that_names_no_group_is_refused(admin_client):
    stored()
    assert admin_client.post(FAILURES, {"action": "retry"}).status_code == 400
    assert states() == ["failed"]


def test_a_cause_with_many_messages_leaves_room_for_the_others(admin_client, monkeypatch):
    monkeypatch.setattr(failures, "MESSAGES_SHOWN", 2)
    monkeypatch.setattr(failures, "GROUPS_SHOWN", 3)
    stored(cause="Rare", last_error="The rare one")
    refused("a", "b", "c", "d", "e")

    text = admin_client.get(FAILURES).text

    assert "The rare one" in text
    assert "3 more jobs of this name and cause" in text


def test_jobs_that_failed_before_the_upgrade_join_their_groups(db, monkeypatch):
    monkeypatch.setattr(failure_hashes, "CHUNK_ROWS", 2)
    (job,) = refused("No lead 1")
    stored(5, name=job.name, cause=job.cause, last_error="No lead 7")

    assert [group.count.text for group in monitoring.failures(patience=0)] == ["3+"]
    assert not failure_hashes.fill_in()
    assert [group.count.text for group in monitoring.failures(patience=0)] == ["6"]


def test_more_groups_cost_no_more_queries(admin_client):
    def queries(reason):
        refused(reason)
        with CaptureQueriesContext(connection) as captured:
            admin_client.get(FAILURES)
        return len(captured)

    assert queries("one") == queries("another") == queries("a third")
