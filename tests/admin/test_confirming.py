"""An action changes the jobs that the user was told of, once, and says what really happened."""

import pytest
from django.contrib.admin.models import LogEntry

from django_jobs import batch, chain
from django_jobs.admin.selection import Selection
from django_jobs.models import Job
from django_jobs.testing import run_jobs
from tests.admin.support import (
    BATCHES,
    JOBS,
    SCHEDULES,
    confirm,
    page_of,
    states,
    stored,
    token_of,
)
from tests.apps.backoffice import jobs


def test_only_the_counted_jobs_change_and_none_that_has_started_since(admin_client):
    waiting, started = stored(2, "queued")
    stored(state="done")

    question = admin_client.post(JOBS, {"action": "cancel", "everything": "on"})
    Job.objects.filter(pk=started.pk).update(state="running")
    stored(state="queued")

    assert "Cancel: 2 jobs" in question.text
    assert "Cancelled 1 job." in confirm(admin_client, JOBS, question).text
    assert states() == ["cancelled", "running", "done", "queued"]
    assert not Job.objects.exclude(pk=waiting.pk).exclude(stop_request=0).exists()


def test_retrying_jobs_that_the_page_could_not_count_asks_first(admin_client):
    stored(60, last_error="needle")
    url = f"{JOBS}?state=failed&q=needle"
    assert 'name="uncounted"' in admin_client.get(url).text

    question = admin_client.post(url, {"action": "retry", "everything": "on", "uncounted": ""})

    assert "Retry: 60 jobs" in question.text


@pytest.mark.once
def test_a_large_selection_fits_in_a_form_and_an_altered_one_is_refused(admin_client):
    selection = Selection({"failed": list(range(1, 400_000, 4))})
    text = selection.dumps()
    assert len(text) < 10_000
    assert Selection.loads(text) == selection

    data = {"action": "delete", "everything": "on", "confirmed": "yes", "selection": text[:-1]}
    assert admin_client.post(JOBS, data).status_code == 400


def test_a_running_job_is_only_asked_to_stop(admin_client):
    (job,) = stored(state="running")

    text = admin_client.post(JOBS, {"action": "cancel", "id": job.pk}, follow=True).text

    assert "Asked 1 running job to stop." in text
    assert "Cancelled 1" not in text


def test_a_cancelled_job_that_was_not_due_is_scheduled_again(admin_client):
    job = jobs.echo.using(run_after=30 * 86400).enqueue()
    for action in ("cancel", "retry"):
        admin_client.post(JOBS, {"action": action, "id": job.pk})
    assert states() == ["scheduled"]


def test_a_stranded_link_points_to_the_link_that_stopped(admin_client):
    first, second = chain(jobs.refuse.prepare("No."), jobs.echo.prepare()).enqueue()
    run_jobs(raise_errors=False)

    page = admin_client.get(page_of(second)).text
    answer = admin_client.post(JOBS, {"action": "retry", "id": second.pk}, follow=True).text

    assert 'value="retry"' not in page and "It comes back when you retry" in page
    assert f"Retry {first} instead." in answer


def test_declining_leads_back_to_the_page_that_asked(admin_client):
    (job,) = stored()
    data = {"action": "delete", "id": job.pk}

    assert admin_client.post(JOBS, data | {"back": page_of(job)}).context["back"] == page_of(job)
    assert admin_client.post(f"{JOBS}?p=2", data).context["back"] == f"{JOBS}?p=2"
    assert admin_client.post(JOBS, data | {"back": "//example.com"}).context["back"] == JOBS


def test_emptying_the_last_page_leads_to_the_one_before(admin_client):
    oldest, *_ = stored(51)
    data = {"action": "retry", "id": oldest.pk}

    response = admin_client.post(f"{JOBS}?state=failed&p=2", data, follow=True)

    assert len(response.context["rows"]) == 50
    assert "Retried 1 job." in response.text


def test_a_form_that_is_sent_twice_acts_once(admin_client, nightly):
    data = {"action": "run", "schedule": "nightly"}
    form = data | token_of(admin_client, SCHEDULES)

    admin_client.post(SCHEDULES, form)
    run_jobs()
    assert "sent twice" in admin_client.post(SCHEDULES, form, follow=True).text
    assert Job.objects.count() == 1

    admin_client.post(SCHEDULES, data | token_of(admin_client, SCHEDULES))
    assert Job.objects.count() == 2


def test_a_form_that_only_led_to_a_question_may_be_sent_again(admin_client):
    (job,) = stored()
    form = {"action": "delete", "id": job.pk} | token_of(admin_client, JOBS)

    assert all("Are you sure?" in admin_client.post(JOBS, form).text for _ in range(2))


def test_the_history_tells_a_batchs_cancel_from_its_retry(admin_client):
    made = batch([jobs.echo.prepare()], name="Import").enqueue()
    for action in ("cancel", "retry"):
        admin_client.post(BATCHES, {"action": action, "batch": made.pk})

    entries = LogEntry.objects.order_by("pk").values_list("object_repr", flat=True)
    assert list(entries) == [f"Cancel: {made}", f"Retry: {made}"]


def test_retry_finishes_a_batch_whose_failed_job_was_deleted(admin_client):
    made = batch([jobs.refuse.prepare("No.")], then=jobs.echo.prepare()).enqueue()
    run_jobs(raise_errors=False)
    assert "delete it and then retry" in admin_client.get(BATCHES).text
    Job.objects.filter(state="failed").delete()

    text = admin_client.post(BATCHES, {"action": "retry", "batch": made.pk}, follow=True).text

    assert "goes on without its deleted jobs" in text and "Nothing changed" not in text
    assert states() == ["queued"]
