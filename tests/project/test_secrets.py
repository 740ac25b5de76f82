"""Whatever shows a job goes through its redactor: every page, command, mail and log record."""

import html
import json
import traceback
from io import StringIO

import pytest
from django.core.management import call_command

from django_jobs import current_job, job
from django_jobs.models import Attempt, Job
from django_jobs.testing import run_jobs
from tests.admin.conftest import staff  # noqa: F401
from tests.admin.support import JOBS, PAGES, listed, page_of
from tests.apps.backoffice.jobs import note
from tests.apps.backoffice.models import Customer

pytestmark = pytest.mark.once

# Each has a run of plain letters that survives any escaping.
PASSWORD, TOKEN, OTP = "Geheim-Größe&7", "Fetched-token", 482133
TELLTALES = ("geheim", "fetched", str(OTP))


@job(max_attempts=1)
def connect(password, url, otp):
    token = current_job().step("fetch_token", lambda: TOKEN)
    current_job().step("prepare", lambda: {"sent": f"{password} {token}"})
    try:
        raise KeyError(html.escape(password))
    except KeyError as error:
        raise ValueError(f"Refused {json.dumps(password)} {url} {otp} {token}") from error


@pytest.fixture
def failed(db, mailoutbox):
    row = connect.using(meta={"note": PASSWORD}).enqueue(
        PASSWORD, f"https://bob:{PASSWORD}@crm.example/x", otp=OTP
    )
    run_jobs(raise_errors=False)
    return row


def leaks(text):
    return [word for word in TELLTALES if word in text.lower()]


def command(*args):
    output = StringIO()
    call_command("jobs", *map(str, args), stdout=output)
    return output.getvalue()


def pages_and_commands(row, client):
    texts = [client.get(url).text for url in (page_of(row), *PAGES)]
    for args in (["show", row.pk], ["list"], ["failed"]):
        texts += [command(*args), command(*args, "--json")]
    assert "Refused" in texts[0] and "Refused" in texts[-1]
    return "\n".join(texts)


def test_no_page_command_search_or_mail_has_a_secret(failed, admin_client, mailoutbox):
    assert leaks(pages_and_commands(failed, admin_client)) == []
    assert [listed(admin_client, q=word) for word in TELLTALES] == [[], [], []]
    assert listed(admin_client, q="crm.example") == [failed.pk]
    (mail,) = mailoutbox
    assert "Refused" in mail.body and leaks(mail.subject + mail.body) == []


def test_a_result_does_not_repeat_a_secret_that_a_step_fetched(failed, admin_client):
    Job.objects.update(result_json=json.dumps(f"Used {TOKEN}"))
    assert leaks(pages_and_commands(failed, admin_client)) == []


def test_an_error_that_was_stored_unmasked_is_masked_when_it_is_shown(failed, admin_client):
    error = f"Refused {json.dumps(PASSWORD)}"
    Job.objects.update(last_error=error)
    Attempt.objects.update(error=error, traceback=error)
    assert leaks(pages_and_commands(failed, admin_client)) == []
    assert listed(admin_client, q="geheim") == []


def test_no_log_record_holds_a_secret_even_in_its_frames(failed, caplog):
    (record,) = [record for record in caplog.get_records("setup") if record.exc_info]
    described = traceback.TracebackException(*record.exc_info, capture_locals=True)
    assert leaks(repr(vars(record)) + "".join(described.format())) == []


def test_a_records_values_and_link_need_the_permission_to_view_it(staff, monkeypatch):  # noqa: F811
    def refuse(event):
        raise ValueError(f"Refused {event.data['name']}")

    monkeypatch.setattr(note, "function", refuse)
    customer = Customer.objects.create(name="Lovelace")
    Customer.objects.update(name="Countess")
    run_jobs(raise_errors=False, scheduled=True)
    row, link = Job.objects.get(), f"/backoffice/customer/{customer.pk}/"

    def seen(client):
        text = "".join(client.get(url).text for url in (page_of(row), *PAGES))
        found = [listed(client, q=word) == [row.pk] for word in ("lovelace", "countess")]
        assert "Refused" in text and client.get(JOBS).status_code == 200
        return [*found, "Lovelace" in text, "Countess" in text, link in text]

    assert seen(staff("view_job")) == [False] * 5
    assert seen(staff("view_job", "view_customer")) == [True] * 5


@job(max_attempts=1)
def greet(customers, fails):
    (customer,) = customers
    name = current_job().step("read", lambda: {customer.name: 1})
    if fails:
        raise ValueError(f"Refused {customer.name}")
    return name


@pytest.mark.parametrize("fails", [True, False])
def test_what_a_job_quotes_from_a_record_argument_needs_the_permission_too(staff, fails):  # noqa: F811
    row = greet.enqueue([Customer.objects.create(name="Lovelace")], fails)
    run_jobs(raise_errors=False)
    Customer.objects.all().delete()

    def seen(client):
        text = "".join(client.get(url).text for url in (page_of(row), *PAGES))
        is_found = row.pk in listed(client, q="lovelace")
        return "Lovelace" in text, is_found, "permission to view backoffice.customer" in text

    assert seen(staff("view_job")) == (False, False, True)
    assert seen(staff("view_job", "view_customer")) == (True, fails, False)
