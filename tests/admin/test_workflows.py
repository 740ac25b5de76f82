import pytest
from django.contrib.admin.models import LogEntry
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_jobs.models import Job, Signal
from tests.apps.flows import jobs
from tests.apps.flows.models import Item
from tests.workflows.support import _forget_bodies, begin, go_on  # noqa: F401

LIST = "/admin/django_jobs/job/"


def page_of(client, row):
    return client.get(f"{LIST}{row.pk}/change/").content.decode()


def act(client, row, action, **fields):
    return client.post(LIST, {"id": row.pk, "action": action, **fields}, follow=True)


def test_the_timeline_shows_answers_children_and_the_wait(admin_client):
    def body(run):
        run.step("<b>greet</b>", str, "<i>hello</i>")
        token = run.step("get_token", str, "Tr0ub4dor-and-3")
        run.step("link", str, f"/files/{token}/")
        list(run.each("items", Item.objects.all()))
        run.gather("doubles", map(jobs.double.prepare, [1, 2021]), return_exceptions=True)
        run.wait_for("approved", timeout=7200)

    Item.objects.create()
    jobs.broken.add(1)
    row = begin(body)
    row.signal("early")
    page = page_of(admin_client, go_on(row))
    for text in ["&lt;b&gt;greet", "&lt;i&gt;hello", "1 of 1 done", "4042", "1 is broken."]:
        assert text in page
    for text in ["times out", "in 2 h", "Not taken yet", 'name="signal" value="approved"']:
        assert text in page
    assert "Tr0ub4dor" not in page


@pytest.mark.once
def test_a_long_workflow_takes_no_more_queries_and_shows_its_latest_steps(admin_client):
    def queries_for(count):
        row = begin(lambda run: [run.step(f"step {n}", int) for n in range(count)] and None)
        with CaptureQueriesContext(connection) as queries:
            page = page_of(admin_client, row)
        assert f"step {count - 1}<" in page
        return len(queries), page

    (few, _), (many, page) = queries_for(2), queries_for(150)
    assert many <= few and "50 more steps" in page


@pytest.mark.once
def test_an_operator_sends_a_signal_and_skips_a_sleep(staff):
    client = staff("view_job", "signal_job")
    row = begin(lambda run: (run.sleep("nap", 60), run.wait_for("go")))
    assert "Skip the sleep" in page_of(client, row)
    act(client, row, "skip_sleep")
    assert "not sleeping" in act(client, go_on(row), "skip_sleep").text
    assert "not JSON" in act(client, row, "signal", signal="go", data="{no").text
    act(client, row, "signal", signal=" Go ", data='{"pages": 4}')
    assert go_on(row).result == (None, {"pages": 4})
    assert "has ended" in act(client, row, "signal", signal="go").text
    assert LogEntry.objects.count() == 2


@pytest.mark.once
def test_no_other_permission_ends_a_wait(staff):
    client = staff("view_job", "retry_job", "cancel_job", "delete_job")
    row = begin(lambda run: run.sleep("nap", 60))
    page = page_of(client, row)
    assert "Skip the sleep" not in page and "Send signal" not in page
    assert act(client, row, "skip_sleep").status_code == 403
    assert act(client, row, "signal", signal="go").status_code == 403
    act(client, row, "run_now")
    assert Job.objects.get().is_waiting and not Signal.objects.exists()


def test_a_failed_parent_whose_child_has_since_succeeded_asks_for_a_retry(admin_client):
    jobs.broken.add(1)
    row = begin(lambda run: run.call("double", jobs.double.prepare(1)))
    assert "Retry this job to go on" not in page_of(admin_client, row)
    jobs.broken.clear()
    Job.objects.filter(name=jobs.double.name).retry()
    assert "Retry this job to go on" in page_of(admin_client, go_on(row))
