"""What a user sees of records and tenants, and where a link leads that they may not follow."""

import re
from html import unescape

from django.contrib import admin

from django_jobs import batch
from django_jobs.models import Job
from django_jobs.testing import run_jobs
from tests.admin.support import (
    BATCHES,
    ENQUEUE,
    FAILURES,
    JOBS,
    PAGES,
    confirm,
    listed,
    page_of,
    states,
    stored,
)
from tests.apps.backoffice import jobs
from tests.apps.backoffice.models import Customer
from tests.apps.keys.jobs import Tenant


def test_a_records_values_and_link_are_for_those_who_may_view_it(staff):
    Customer.objects.create(name="Ada")
    Customer.objects.update(name="Lovelace")
    Job.objects.update(state="failed", last_error="Lovelace has no VAT number")

    def sees(client):
        pages = [client.get(url).text for url in (*PAGES, page_of(Job.objects.get()))]
        shown = "".join(page.partition('id="dj-page"')[2] for page in pages)
        return "Lovelace" in shown, "/customer/" in shown, bool(listed(client, q="lovelace"))

    assert sees(staff("view_job")) == (False, False, False)
    assert sees(staff("view_job", "view_customer")) == (True, True, True)


def test_an_error_that_was_stored_with_a_secret_is_masked_and_not_found(admin_client):
    payload = '[["ada","Tr0ub4dor&3"],{}]'
    (job,) = stored(name=jobs.log_in.name, payload=payload, last_error="No: Tr0ub4dor&amp;3")

    assert all("Tr0ub4dor" not in admin_client.get(url).text for url in (*PAGES, page_of(job)))
    assert listed(admin_client, q="Tr0ub4dor") == []


def test_a_jobs_page_shows_its_tenant_and_leads_to_that_tenants_jobs(admin_client, settings):
    settings.DJANGO_JOBS = {"CONTEXTS": [Tenant]}
    made = {}
    for name in ("acme", "globex"):
        with Tenant().restore(name):
            made[name] = jobs.echo.enqueue()

    page = admin_client.get(page_of(made["acme"])).text

    assert "<code>acme</code>" in page
    link = unescape(re.search(r'href="([^"]*tenant=[^"]*)"', page)[1])
    assert [row.job.pk for row in admin_client.get(link).context["rows"]] == [made["acme"].pk]
    assert listed(admin_client, q="globex") == [made["globex"].pk]
    assert "This names no tenant." in admin_client.get(JOBS, {"tenant": "x"}).text


def test_a_page_that_the_user_may_not_open_names_the_permission(staff):
    (job,) = stored()

    response = staff().get(page_of(job))

    assert response.status_code == 403
    assert "django_jobs.view_job" in response.text


def test_a_batch_links_to_its_jobs_only_for_those_who_may_view_them(staff):
    made = batch([jobs.echo.prepare()]).enqueue()
    client = staff("view_batch")

    assert JOBS not in client.get(BATCHES).text
    assert client.get(f"{BATCHES}{made.pk}/change/", follow=True).status_code == 200


def test_a_job_that_the_projects_job_admin_hides_is_on_no_page(admin_client, monkeypatch):
    stored(queue_name="private", payload='[["Lovelace"],{}]', last_error="No Lovelace")
    assert "Lovelace" in admin_client.get(FAILURES).text

    public = Job.objects.exclude(queue_name="private")
    monkeypatch.setattr(admin.site.get_model_admin(Job), "get_queryset", lambda _: public.all())

    assert all("Lovelace" not in admin_client.get(url).text for url in PAGES)


def test_a_sleep_that_began_during_the_question_needs_its_permission(staff):
    jobs.nap.using(run_after=60).enqueue()
    client = staff("view_job", "retry_job")
    question = client.post(JOBS, {"action": "run_now", "everything": "on"})
    Job.objects.run_now()
    run_jobs()

    assert "Nothing changed" in confirm(client, JOBS, question).text
    assert states() == ["scheduled"]


class Refusing:
    def on_enqueue(self, call):
        raise PermissionError("Not on a <b>Friday</b>.")


def test_the_form_says_why_a_middleware_refused_its_job(admin_client, settings):
    settings.DJANGO_JOBS = {"MIDDLEWARE": [f"{__name__}.Refusing"]}

    page = admin_client.post(ENQUEUE, {"job": jobs.echo.name}).text

    assert "The job was refused: Not on a &lt;b&gt;Friday" in page
    assert states() == []
