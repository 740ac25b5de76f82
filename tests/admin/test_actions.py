import re

import pytest
from django.contrib.admin.models import LogEntry
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from django_jobs import batch
from django_jobs.db import clock
from django_jobs.engine import selection
from django_jobs.models import Job, PausedQueue, Schedule
from django_jobs.models.states import Reason
from django_jobs.testing import run_jobs
from tests.admin.support import (
    BATCHES,
    FAILURES,
    JOBS,
    OVERVIEW,
    PAGES,
    SCHEDULES,
    page_of,
    states,
    stored,
)
from tests.apps.backoffice import jobs

PERMISSIONS = {
    *("view_job", "retry_job", "cancel_job", "delete_job", "pause_queue"),
    *("view_batch", "view_schedule", "run_schedule", "pause_schedule"),
}


def history():
    return list(LogEntry.objects.order_by("pk").values_list("object_id", "change_message"))


@pytest.mark.parametrize(
    ("action", "permission", "before", "after"),
    [
        ("retry", "retry_job", "failed", ["queued"]),
        ("run_now", "retry_job", "scheduled", ["queued"]),
        ("cancel", "cancel_job", "queued", ["cancelled"]),
        ("delete", "delete_job", "done", []),
    ],
)
def test_an_action_needs_its_permission_and_is_recorded(staff, action, permission, before, after):
    chosen, _ = stored(2, before)
    data, button = {"action": action, "id": chosen.pk, "confirmed": "yes"}, f'value="{action}"'

    client = staff(*PERMISSIONS - {permission})
    assert button not in client.get(JOBS).text + client.get(page_of(chosen)).text
    assert client.post(JOBS, data).status_code == 403

    client = staff("view_job", permission)
    assert button in client.get(page_of(chosen)).text
    client.get(JOBS, data)
    assert states() == [before, before]
    client.post(JOBS, data)
    assert states() == [*after, before]
    assert [object_id for object_id, _ in history()] == [str(chosen.pk)]


def test_viewing_needs_a_permission(staff):
    (job,) = stored()
    needs = dict.fromkeys([*PAGES, page_of(job), f"{JOBS}{job.pk}/history/"], "view_job")
    for url, permission in (needs | {SCHEDULES: "view_schedule", BATCHES: "view_batch"}).items():
        assert staff(*PERMISSIONS - {permission}).get(url).status_code == 403
        assert staff(permission).get(url).status_code == 200
        assert Client().get(url).url.startswith("/admin/login/")


def test_not_even_a_superuser_edits_a_job(admin_client):
    (job,) = stored()

    assert admin_client.post(page_of(job), {"name": "os.system"}).status_code == 403
    assert admin_client.post(f"{JOBS}add/", {"name": "os.system"}).status_code == 404
    for url in PAGES:
        assert admin_client.post(url, {"action": "add"}).status_code == 400
    assert Job.objects.get().name == job.name


def test_a_post_needs_the_csrf_token(admin_user):
    client = Client(enforce_csrf_checks=True)
    client.force_login(admin_user)
    assert {client.post(url, {"action": "retry"}).status_code for url in PAGES} == {403}


def test_only_jobs_that_changed_enter_the_history(admin_client):
    (failed,), (done,) = stored(), stored(state="done")
    data = {"action": "retry", "id": [failed.pk, done.pk]}

    assert "Retried 1 job." in admin_client.post(JOBS, data, follow=True).text
    assert "Nothing changed" in admin_client.post(JOBS, data, follow=True).text
    assert [object_id for object_id, _ in history()] == [str(failed.pk)]
    assert "Retried 1 job." in admin_client.get(f"{JOBS}{failed.pk}/history/").text


def test_everything_is_one_entry_and_a_few_queries(admin_client):
    stored(queue_name="other")
    stored(1200, queue_name="mail")
    data = {"action": "retry", "everything": "on"}

    with CaptureQueriesContext(connection) as queries:
        admin_client.post(f"{JOBS}?state=failed&queue=mail", data)

    assert len(queries) < 40
    assert Job.objects.filter(state="failed").count() == 1
    assert history() == [(None, "Retried 1,200 jobs. state=failed&queue=mail")]
    assert "Retried 1,200 jobs." in admin_client.get("/admin/").text


@pytest.mark.parametrize(
    ("url", "action", "left"),
    [
        (f"{JOBS}?state=failed", "delete", ["failed", "failed"]),
        (f"{FAILURES}?name={jobs.echo.name}", "retry", ["queued", "failed", "failed"]),
        (JOBS, "delete", ["failed"]),
    ],
)
def test_everything_spares_what_the_page_did_not_count(admin_client, url, action, left):
    stored()
    stored(state="queued")
    drawn = re.search('name="drawn" value="(.*?)"', admin_client.get(url).text)[1]
    Job.objects.filter(state="queued").update(state="failed", finished_at=clock.now())
    stored()
    data = {"action": action, "everything": "on", "confirmed": "yes"}

    assert admin_client.post(url, data | {"drawn": "soon"}).status_code == 400
    admin_client.post(url, data | {"drawn": drawn})

    assert states() == left


@pytest.mark.django_db(transaction=True)
def test_each_chunk_commits_under_atomic_requests(admin_client, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    held, chunks = [], selection.chunks
    monkeypatch.setattr(
        selection, "chunks", lambda ids: held.append(connection.in_atomic_block) or chunks(ids)
    )
    (job,) = stored()

    admin_client.post(JOBS, {"action": "retry", "id": job.pk})

    assert (held, states()) == ([False], ["queued"])


@pytest.mark.parametrize("action", ["delete", "cancel", "run_now", "retry"])
def test_a_drastic_action_asks_first(admin_client, action):
    stored(state="scheduled")
    stored(state="cancelled")
    response = admin_client.post(JOBS, {"action": action, "everything": "on"})

    assert "every job there is" in response.text
    assert states() == ["scheduled", "cancelled"]
    admin_client.post(JOBS, dict(response.context["posted"], confirmed="yes"))
    assert states() != ["scheduled", "cancelled"]


def test_a_job_that_has_left_the_tab_is_spared(admin_client):
    (job,) = stored(state="queued")
    admin_client.post(f"{JOBS}?state=failed", {"action": "delete", "id": job.pk, "confirmed": "y"})
    assert states() == ["queued"]


@pytest.mark.parametrize(("target", "followed"), [("/admin/", True), ("//example.com/", False)])
def test_the_way_back_stays_on_this_site(admin_client, target, followed):
    response = admin_client.post(f"{JOBS}?next={target}", {"action": "retry"})
    assert response.url == (target if followed else f"{JOBS}?next={target}")


def test_a_group_of_failures_is_retried_alone(staff):
    stored(3, cause="A & B")
    stored(cause="")
    stored(cause="A & B", name="other.job")
    url = f"{FAILURES}?name={jobs.echo.name}&cause=A+%26+B"

    assert staff("view_job").post(url, {"action": "retry"}).status_code == 403
    client = staff("view_job", "retry_job")
    assert "Retry all 3" in client.get(FAILURES).text
    client.post(url, {"action": "retry"})

    assert states() == ["queued"] * 3 + ["failed"] * 2
    assert len(history()) == 1


def test_a_queue_is_paused_and_resumed(staff):
    data = {"action": "pause", "queue": "default"}
    assert staff(*PERMISSIONS - {"pause_queue"}).post(OVERVIEW, data).status_code == 403

    client = staff("view_job", "pause_queue")
    assert 'value="resume"' in client.post(OVERVIEW, data, follow=True).text
    assert PausedQueue.objects.get().name == "default"
    client.post(OVERVIEW, data | {"action": "resume"})
    assert "A queue&#x27;s name" in client.post(OVERVIEW, data | {"queue": ""}, follow=True).text
    assert not PausedQueue.objects.exists()
    assert len(history()) == 2


def test_a_schedule_is_run_paused_and_resumed(staff, nightly):
    for action, permission, paused in [
        ("run", "run_schedule", False),
        ("pause", "pause_schedule", True),
        ("resume", "pause_schedule", False),
    ]:
        data = {"action": action, "schedule": "nightly"}
        assert staff(*PERMISSIONS - {permission}).post(SCHEDULES, data).status_code == 403
        staff("view_schedule", permission).post(SCHEDULES, data)
        assert Schedule.objects.get(name="nightly").paused is paused

    text = staff(*PERMISSIONS).post(SCHEDULES, data | {"schedule": "nihgtly"}, follow=True).text
    assert "Did you mean" in text
    assert page_of(Job.objects.get()) in text
    assert len(history()) == 3


def test_a_batch_is_retried_and_cancelled(staff):
    made = batch([jobs.echo.prepare(), jobs.refuse.prepare("no")], allow_failures=True).enqueue()
    run_jobs(raise_errors=False)
    assert "1 failed" in staff("view_batch").get(BATCHES).text

    for action, permission, state in [
        ("retry", "retry_job", "queued"),
        ("cancel", "cancel_job", "cancelled"),
    ]:
        data = {"action": action, "batch": made.pk}
        assert staff(*PERMISSIONS - {permission}).post(BATCHES, data).status_code == 403
        staff("view_batch", permission).post(BATCHES, data)
        assert states() == ["done", state]
    assert len(history()) == 2


def test_running_everything_now_leaves_timers_and_waiting_workflows_to_their_time(admin_client):
    stored(state="scheduled")
    (timer,) = stored(state="scheduled", event_action="due")
    stored(state="scheduled", event_action="due", started_at=clock.now())
    stored(state="scheduled", reason=Reason.SLEEPS)

    everything = {"action": "run_now", "everything": "on", "confirmed": "yes"}
    admin_client.post(f"{JOBS}?state=scheduled", everything)
    assert states() == ["queued", "scheduled", "queued", "scheduled"]

    admin_client.post(JOBS, {"action": "run_now", "id": timer.pk})
    assert states() == ["queued", "queued", "queued", "scheduled"]
