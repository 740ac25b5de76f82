"""The page of a job name, enqueueing from the admin, and the page of limits."""

import pytest
from django.contrib.admin.models import LogEntry

from django_jobs import enqueue_many
from django_jobs.models import Job, LimitState
from django_jobs.testing import run_jobs
from tests.admin.support import ENQUEUE, JOBS, LIMITS, TYPES, listed, page_of, token_of
from tests.apps.backoffice import jobs
from tests.housekeeping.test_statistics import ran


def test_a_job_name_has_its_figures_options_and_latest_jobs(admin_client):
    job, other = jobs.flaky.enqueue(), jobs.echo.enqueue()
    run_jobs(raise_errors=False)
    ran(*[2.2] * 89, *[55] * 10, name=job.name)
    assert f"?name={job.name}" in admin_client.get(TYPES).text

    response = admin_client.get(TYPES, {"name": job.name})

    figures = response.context
    assert (figures["totals"].runs, figures["error_share"]) == (100, 1)
    assert figures["run_times"].median == pytest.approx(2.2, rel=0.1)
    assert figures["run_times"].p95 == pytest.approx(55, rel=0.1)
    assert ("backoff", "1 h") in figures["options"]
    assert page_of(job) in response.text and page_of(other) not in response.text


@pytest.mark.parametrize("name", ["os.system", "<b>", "\0", "x" * 500])
def test_an_unknown_name_breaks_nothing(admin_client, name):
    assert admin_client.get(TYPES, {"name": name}, follow=True).status_code == 200


def test_enqueueing_needs_its_own_permission_and_happens_once(staff):
    data = {"job": jobs.echo.name, "arguments": '{"value": 5}', "queue_name": " Mail "}
    client = staff("view_job", "retry_job", "cancel_job", "delete_job")
    assert ENQUEUE not in client.get(JOBS).text
    assert client.get(ENQUEUE).status_code == client.post(ENQUEUE, data).status_code == 403

    client = staff("view_job", "enqueue_job")
    form = data | token_of(client, ENQUEUE)
    first, second = (client.post(ENQUEUE, form) for _ in range(2))

    job = Job.objects.get()
    assert (job.kwargs or job.args, job.queue_name) in [([5], "mail"), ({"value": 5}, "mail")]
    assert (first.url, second.status_code) == (page_of(job), 302)
    assert LogEntry.objects.get().is_addition()


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("job", "os.system"),
        ("arguments", '{"valeu": 1}'),
        ("queue_name", "two words"),
        ("priority", "101"),
        ("run_after", "soon"),
    ],
)
def test_a_bad_value_is_named_and_enqueues_nothing(admin_client, field, value):
    response = admin_client.post(ENQUEUE, {"job": jobs.echo.name} | {field: value})

    assert list(response.context["form"].errors) == [field]
    assert not Job.objects.exists()


def test_a_tripped_breaker_shows_and_is_reset(staff):
    job = jobs.guarded.enqueue()
    run_jobs(raise_errors=False)
    data = {"action": "reset", "limit": job.limit_hash}
    client = staff("view_job", "retry_job")
    assert "Tripped" in client.get(LIMITS).text
    assert "The breaker of the limit “bank” has tripped" in client.get(page_of(job)).text
    assert listed(client, limit=job.limit_hash) == [job.pk]
    assert client.post(LIMITS, data).status_code == 403

    text = staff("view_job", "reset_breaker").post(LIMITS, data, follow=True).text

    assert "Reset the breaker of the limit “bank”." in text
    assert LimitState.objects.get().tripped_at is None


def test_the_groups_with_the_most_waiting_jobs_come_first(admin_client):
    enqueue_many([jobs.export.prepare("small"), *[jobs.export.prepare("large")] * 3])

    large, small = admin_client.get(LIMITS).context["groups"]

    assert (large.name, large.waiting, small.name) == ("large", 3, "small")
    assert len(listed(admin_client, state="queued", group=large.group_hash)) == 3
