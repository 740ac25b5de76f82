import json
import re
from datetime import date
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from django_jobs.admin import search
from django_jobs.admin.search_terms import Query
from django_jobs.models import Job
from django_jobs.serialization.secret_names import PAYLOAD_PATTERN, is_secret
from tests.admin.support import JOBS, listed, stored
from tests.apps.backoffice import jobs
from tests.apps.backoffice.models import Customer, Invitation


def test_finds_by_id_name_error_and_argument(admin_client):
    (failed,) = stored(name="shop.jobs.charge", last_error="Zahlung über Limit: 100%")
    text = jobs.echo.enqueue({"to": 'Zoë "Z" Müller', "path": "a\\b_c", "city": "Москва"})
    record = jobs.bill.enqueue(Customer.objects.create(pk=987654321, name="Ada"))

    for query, job in {
        f"#{failed.pk}": failed,
        " JOBS.Charge ": failed,
        "ÜBER 100%": failed,
        '"zahlung über"': failed,
        "MÜLLER zoë": text,
        "москва": text,
        "a\\b_c": text,
        "customer 987654321": record,
    }.items():
        assert listed(admin_client, q=query) == [job.pk], query
    assert listed(admin_client, q=str(failed.pk))[0] == failed.pk
    for query in ("zoë charge", "z_hlung", '"über zahlung"', "u00eb"):
        assert listed(admin_client, q=query) == [], query


def test_a_secret_changes_neither_what_is_found_nor_what_is_read(admin_client, monkeypatch):
    job = jobs.log_in.enqueue("ada", "pass*hunter2")
    jobs.echo.enqueue({"X-Api-Key": "hunter2"})
    jobs.echo.enqueue(Invitation.objects.create(token="hunter2"))
    stored(name="gone.job", payload='[["hunter2"],{}]')
    jobs.echo.enqueue("plain")
    read, matches = [], Query.matches
    monkeypatch.setattr(Query, "matches", lambda self, job: read.append(job) or matches(self, job))

    for guess in ("hunter2", "hunter3", "pass"):
        read.clear()
        assert listed(admin_client, q=guess) == []
        assert len(read) == 4
    assert listed(admin_client, q="*") == []
    assert listed(admin_client, q="ada") == [job.pk]
    assert len(listed(admin_client, payload__contains="hunter2")) == 5


@pytest.mark.once
@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.lists(st.sampled_from([*"_-2é Xs", "api", "key", "Key", "OTP", "Token"]), max_size=4))
def test_every_secret_name_is_noticed_in_a_payload(parts):
    name = "".join(parts)
    assert not is_secret(name) or re.search(PAYLOAD_PATTERN, json.dumps(name), re.IGNORECASE)


@pytest.mark.parametrize("seconds", [0, 60])
def test_a_search_goes_on_where_it_stopped(admin_client, monkeypatch, seconds):
    monkeypatch.setattr(search, "SECONDS", seconds)
    monkeypatch.setattr(search, "BLOCK", 40)
    wanted = stored(3, last_error="needle")
    stored(90)
    wanted += stored(60, last_error="needle")
    found, pages, before = [], 0, ""

    while before is not None:
        page = admin_client.get(JOBS, {"q": "needle", "before": before}).context["page"]
        found, pages, before = found + page.ids, pages + 1, page.next_before

    assert found == [job.pk for job in reversed(wanted)]
    assert pages == 2 if seconds else pages >= 4


def test_everything_that_matches_a_search_is_what_it_lists(admin_client, monkeypatch):
    monkeypatch.setattr(search, "BLOCK", 10)
    stored(60, payload='[["needle"],{}]')
    (hidden,) = stored(payload='[[{"token":"needle"}],{}]')

    admin_client.post(f"{JOBS}?state=failed&q=needle", {"action": "retry", "everything": "on"})

    assert list(Job.objects.filter(state="failed")) == [hidden]


def test_what_a_page_or_an_alert_shows_can_be_pasted(admin_client):
    two, twenty = (Customer.objects.create(pk=pk, name="Ada") for pk in (2, 20))
    record, _ = jobs.bill.enqueue(two), jobs.bill.enqueue(twenty)
    number, _ = jobs.echo.enqueue(987654), jobs.echo.enqueue(9876543)
    city = jobs.echo.enqueue("İstanbul")
    values = jobs.echo.enqueue({"due": date(2031, 5, 6), "price": Decimal("1.50"), "note": None})
    (failed,) = stored(last_error=f'Order #{number.pk}0 is "on hold", see: café ' + "x" * 400)

    for query, job in {
        "Customer 2": record,
        "Record:   backoffice.Customer 2": record,
        f"{record.name} #{record.pk}": record,
        f"Job:      {record.name} #{record.pk}": record,
        f"{record.name} #{record.pk} Customer 2": record,
        "value=987654": number,
        "İstanbul": city,
        "istanbul": city,
        "value=İSTANBUL": city,
        "'due': datetime.date(2031, 5, 6), 'price': Decimal('1.50'), 'note': None": values,
        failed.last_error[:299] + "…": failed,
    }.items():
        assert listed(admin_client, q=query) == [job.pk], query
    assert listed(admin_client, q=f"other.job #{record.pk}") == []


def test_an_id_is_found_from_the_wrong_tab(admin_client):
    (job,) = stored()

    response = admin_client.get(JOBS, {"state": "done", "q": f"#{job.pk}"}, follow=True)

    assert [row.job.pk for row in response.context["rows"]] == [job.pk]
    assert "outside the filters" in response.text


def test_a_record_is_found_however_old_its_job_is(admin_client, monkeypatch):
    monkeypatch.setattr(search, "SECONDS", 0)
    monkeypatch.setattr(search, "BLOCK", 5)
    job = jobs.bill.enqueue(Customer.objects.create(pk=7, name="Ada"))
    stored(20)

    assert listed(admin_client, q="customer 7") == [job.pk]
