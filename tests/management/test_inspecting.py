import json
from decimal import Decimal

import pytest
from django.contrib.auth.models import User

from django_jobs.models import Job
from django_jobs.testing import run_jobs
from tests.apps.backoffice.jobs import guarded, in_turn, refuse
from tests.apps.ops.helpers import jobs, jobs_json, make, make_worker
from tests.apps.ops.jobs import give_up, greet, succeed

pytestmark = pytest.mark.django_db


def test_status_leads_with_what_is_wrong(monkeypatch):
    monkeypatch.setattr("django_jobs.monitoring.status.CAP", 1)
    make(age=90), make(), make("done"), make("failed")
    make_worker(silent_for=60)
    text, data = jobs("status"), jobs_json("status")
    assert text.startswith("! No worker is alive.")
    assert ["default", "2", "0", "0", "0", "1.5", "min", "no", "no"] in map(
        str.split, text.splitlines()
    )
    counts = {state: count for state, count in data["counts"].items() if count}
    assert counts == {"queued": 2, "done": 1, "failed": 1}
    assert [worker["alive"] for worker in data["workers"]] == [False]


def test_list_filters_and_says_when_there_is_more():
    rows = [make("done"), make("failed"), make("failed", "mail"), make("failed")]
    found = jobs_json("list", "--state", "Failed", "--queue", "default")
    assert [job["id"] for job in found] == [rows[3].pk, rows[1].pk]
    assert "Pass --limit for more" in jobs("list", "--limit", "3")
    assert jobs("list", "--name", "give_up") == "No jobs match.\n"


@pytest.mark.once
@pytest.mark.parametrize("columns", [40, 80, 120])
def test_a_narrow_terminal_never_splits_a_name(monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    make("failed", cause="TimeoutError in fetch", last_error="It did not answer. " * 9 + "Bye.")
    text = jobs("failed", "--no-color", terminal=True)
    assert text.count(succeed.name) == 2 and "Bye." in text
    assert max(map(len, text.splitlines())) <= max(columns, 80)


def test_failed_groups_by_cause():
    assert jobs("failed") == "No failed jobs.\n"
    make("failed", cause="A", age=9), make("failed", cause="A", age=5), make("failed", cause="B")
    data = jobs_json("failed")
    assert [(group["cause"], group["count"]) for group in data["groups"]] == [("B", 1), ("A", 2)]
    assert len(data["jobs"]) == 3


def test_show_gives_every_attempt_and_no_secret():
    user = User.objects.create(username="ada")
    row = greet.enqueue(user, password="hunter22")
    run_jobs(raise_errors=False)
    text, data = jobs("show", f"#{row.pk}"), jobs_json("show", row.pk)
    assert f"auth.User {user.pk}" in text and text.count("raise ConnectionError") == 2
    assert [attempt["number"] for attempt in data["history"]] == [1, 2]
    assert data["arguments"]["password"] == "********" and "hunter22" not in text


@pytest.mark.parametrize("value", ["Sent with hunter22.", {"hunter22": 1}, [b"hunter22"]])
def test_show_masks_a_secret_argument_where_the_result_repeats_it(value):
    row = succeed.enqueue(value, api_token="hunter22")
    run_jobs()
    result = json.dumps(jobs_json("show", row.pk)["result"])
    assert "********" in result and "hunter22" not in result


def test_show_masks_the_result_of_a_job_with_a_secret_name():
    row = make("done", name="shop.jobs.fetch_token", result_json='"hunter22"')
    assert jobs_json("show", row.pk)["result"] == "********"
    assert "hunter22" not in jobs("show", row.pk)


def test_show_prints_strict_json_for_any_value():
    row = succeed.enqueue({(1, 2): {Decimal("1.5")}, "nan": float("nan"), "token": "abcd"})
    run_jobs()
    data = json.loads(jobs("show", row.pk, "--json"), parse_constant=pytest.fail)
    assert data["result"] == {"(1, 2)": ["1.5"], "nan": "nan", "token": "********"}


def test_users_text_stays_text():
    row = give_up.enqueue("[/bold] [red]:smile: \x1b[2J\x9b\nnext")
    run_jobs(raise_errors=False)
    Job.objects.update(name="\x1b]0;title\x07[/x]", payload="{{")
    for args in (["list"], ["failed"], ["show", row.pk]):
        text = jobs(*args)
        assert "[/bold] [red]:smile: \\x1b[2J\\x9b next" in text
        assert (text + jobs(*args, "--json")).replace("\n", "").isprintable()


@pytest.mark.parametrize("use_tz", [True, False])
def test_times_are_local_in_tables_and_utc_in_json(settings, use_tz):
    settings.USE_TZ, settings.TIME_ZONE = use_tz, "Asia/Tokyo"
    make(enqueued_at="2027-01-01 12:00+00:00")
    assert "2027-01-01 21:00:00" in jobs("list")
    assert jobs_json("list")[0]["enqueued_at"] == "2027-01-01T12:00:00+00:00"


def test_the_group_that_failed_shows_is_retried_alone(db):
    for reason in ("No address", "No address", "No VAT number"):
        refuse.enqueue(reason)
    run_jobs(raise_errors=False)
    option = jobs("failed").partition("No address")[2].splitlines()[1].strip()

    assert "Retried 2 jobs." in jobs("retry", "all", option)
    assert Job.objects.get(state="failed").last_error == "No VAT number"


def test_show_names_the_job_that_holds_the_key():
    holder, waiter = in_turn.enqueue("k"), in_turn.enqueue("k")
    assert f"waits for its key, behind #{holder.pk}" in jobs("show", waiter.pk)


def test_status_gives_a_tripped_breakers_next_probe():
    guarded.enqueue()
    run_jobs(raise_errors=False)
    assert "tripped, next probe 20" in jobs("status")


@pytest.mark.parametrize("cause", ["KeyError", "KeyError in fetch"])
def test_a_group_names_its_exception_once(cause):
    make("failed", cause=cause, last_error="KeyError: 'why'")
    assert f"{cause}: 'why'" in jobs("failed")
