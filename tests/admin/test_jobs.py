import json

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_jobs import batch, chain
from django_jobs.db import clock
from django_jobs.models import Job, State
from django_jobs.models.states import Stage
from django_jobs.store.queues import pause
from django_jobs.testing import run_jobs
from tests.admin.support import JOBS, PAGES, listed, page_of, stored
from tests.apps.backoffice import jobs
from tests.apps.backoffice.models import Customer, Invitation


def test_a_row_shows_its_record_and_its_last_error(admin_client):
    customer = Customer.objects.create(name="Ada")
    job = jobs.bill.enqueue(customer)
    run_jobs(raise_errors=False)

    for url in (JOBS, page_of(job)):
        text = admin_client.get(url).text
        assert "ValueError: Ada has no VAT number" in text
        assert f'href="/admin/backoffice/customer/{customer.pk}/change/"' in text
    assert "Traceback (most recent call last)" in text


def test_each_state_has_a_tab_with_its_count_and_its_jobs(admin_client):
    made = {state: stored(count, state) for count, state in enumerate(State.values, 1)}

    tabs = admin_client.get(JOBS).context["tabs"]

    assert {state: count for state, _, count in tabs} == {s: len(made[s]) for s in made}
    for state, rows in made.items():
        assert sorted(listed(admin_client, state=state)) == [job.pk for job in rows]


@pytest.mark.parametrize("state", ["", "queued", "done", "failed"])
def test_pages_cover_every_job_once(admin_client, state):
    made = stored(55, state or "done")

    first, second = (listed(admin_client, state=state, p=number) for number in (1, 2))

    assert len(first) == 50
    assert sorted(first + second) == [job.pk for job in made]


def test_filters_combine(admin_client):
    (wanted,) = stored(name="a.b", queue_name="mail", cause="Boom")
    stored(name="a.b", queue_name="mail", cause="Other")
    stored(name="a.b", cause="Boom")
    stored(queue_name="mail", cause="Boom")

    for state in ("", "failed"):
        found = listed(admin_client, state=state, name=" a.b ", queue="mail", cause="Boom")
        assert found == [wanted.pk]


@pytest.mark.parametrize("query", ["state=lost", "batch=x", "p=0", "q=%00", f"before={10**30}"])
def test_a_bad_filter_is_named_and_acts_on_nothing(admin_client, query):
    stored()

    text = admin_client.get(f"{JOBS}?{query}").text
    response = admin_client.post(f"{JOBS}?{query}", {"action": "retry", "everything": "on"})

    assert f"<strong>{query.partition('=')[0]}:</strong>" in text
    assert response.status_code == 400
    assert Job.objects.get().state == "failed"


def test_more_rows_cost_no_more_queries(admin_client):
    def queries():
        jobs.bill.enqueue(Customer.objects.create(name="Ada"))
        with CaptureQueriesContext(connection) as captured:
            admin_client.get(JOBS)
        return len(captured)

    assert queries() == queries() == queries()


def test_an_event_shows_old_and_new_values(admin_client):
    customer = Customer.objects.create(name="Ada")
    Customer.objects.update(name="Grace")
    customer.delete()
    update, delete = (admin_client.get(page_of(job)).text for job in Job.objects.order_by("pk"))

    assert "<del><code>Ada</code></del> → <ins><code>Grace</code></ins>" in update
    assert "/backoffice/customer/" in update.partition('id="dj-page"')[2]
    assert "/backoffice/customer/" not in delete.partition('id="dj-page"')[2]


def test_no_page_shows_a_secret(admin_client):
    job = jobs.log_in.enqueue("ada", "from-the-argument")
    jobs.echo.enqueue([{"apiKey": "from-the-dict"}])
    jobs.echo.enqueue(Invitation.objects.create(token="from-the-primary-key"))
    Customer.objects.create(name="Ada")
    Customer.objects.update(password="from-the-column", options={"token": "from-the-json"})
    run_jobs()
    stored(name="gone.job", payload='[["from-the-unknown"],{}]')
    stored(payload='[[{"password":"from-the-garbage"')

    for url in (*PAGES, *map(page_of, Job.objects.all())):
        assert "from-the-" not in admin_client.get(url).text, url
    text = admin_client.get(page_of(job)).text
    assert "hello ada" in text
    assert "ada:********" in text


@pytest.mark.parametrize("name", [jobs.log_in.name, "gone.job"])
@pytest.mark.parametrize("secret", ["hunter2\\x", "hunter2\nx", "hunter2 " * 30])
def test_a_result_that_repeats_a_secret_is_masked(admin_client, name, secret):
    (job,) = stored(
        name=name,
        payload=json.dumps([["ada"], {"password": secret}]),
        result_json=json.dumps({"sent": [f"ada:{secret}"]}),
    )

    text = admin_client.get(page_of(job)).text

    assert "ada:********" in text
    assert "hunter2" not in text


def test_the_page_says_what_a_job_waits_for(admin_client):
    def says(job):
        return admin_client.get(page_of(job)).text.partition("dj-headline")[2].partition("dj-b")[2]

    for definition, arguments, stage, reason in (
        (jobs.in_turn, ["k"], Stage.WAITS_FOR_KEY, "for its key"),
        (jobs.limited, [], Stage.WAITS_FOR_LIMIT, "a place under the limit “backoffice”"),
    ):
        holder, waiter = definition.enqueue(*arguments), definition.enqueue(*arguments)
        Job.objects.filter(pk=holder.pk).update(
            state="running", stage=Stage.ADMITTED, started_at=clock.now(), claim=1
        )
        assert Job.objects.get(pk=waiter.pk).stage == stage
        assert reason in says(waiter)
        assert page_of(holder) in says(waiter)

    first, second = chain(jobs.echo.prepare(), jobs.echo.prepare()).enqueue()
    assert "earlier links of its chain" in says(second)
    assert page_of(first) in says(second)
    assert "No live worker serves its queue" in says(first)
    pause("default")
    assert "Its queue is paused" in says(first)
    assert "not due yet" in says(jobs.echo.using(run_after=60).enqueue())


def test_a_member_leads_to_its_batch(admin_client):
    jobs.echo.enqueue()
    made = batch([jobs.echo.prepare(), jobs.echo.prepare()], name="Import").enqueue()
    run_jobs()

    members = listed(admin_client, batch=made.pk)

    assert len(members) == 2
    assert "2 of 2 done" in admin_client.get(f"{JOBS}{members[0]}/change/").text


@pytest.mark.parametrize("job_id", ["12345", "x", "²", "9" * 30])
def test_a_job_that_is_gone_leads_to_the_list(admin_client, job_id):
    assert "There is no job #" in admin_client.get(f"{JOBS}{job_id}/change/", follow=True).text


def test_the_list_says_what_each_job_waits_for(admin_client):
    retrying, waiting = jobs.flaky.enqueue(), jobs.approve.enqueue()
    run_jobs(raise_errors=False)
    later = stored(50, "scheduled", wake_at=clock.after(86400))

    first, second = (admin_client.get(JOBS, {"state": "scheduled", "p": p}) for p in (1, 2))

    assert "Waits for its next attempt" in first.text
    assert "Waits for the signal “approved”" in second.text
    ids = [row.job.pk for page in (first, second) for row in page.context["rows"]]
    assert (ids[0], ids[-1], len(set(ids))) == (retrying.pk, waiting.pk, len(later) + 2)
