"""django-tenants, where each tenant has an order 1 in a schema of its own."""

import html
import os
import re
import sys
from datetime import timedelta

import pytest
from django.db import connection
from django.urls import reverse
from django.utils import timezone
from django_tenants.utils import get_tenant_model, schema_context

from django_jobs import enqueue_many
from django_jobs.events import catching_up
from django_jobs.events.suppression import unwatched
from django_jobs.models import Job, StartMark
from django_jobs.testing import run_jobs
from tests.libraries.orders.models import Order
from tests.libraries.shop import jobs
from tests.libraries.shop.models import Plan
from tests.support import manage

pytestmark = pytest.mark.only_db("postgresql")

TENANTS = ["acme", "globex"]


@pytest.fixture(autouse=True)
def orders(transactional_db):
    """Each tenant's order 1, which bears the tenant's name and has a job for its creation."""
    created = {}
    for name in TENANTS:
        # Its schema is made once, and outlives the row.
        get_tenant_model()(schema_name=name).save(verbosity=0)
        with schema_context(name):
            created[name] = Order.objects.create(pk=1, name=name)
    yield created
    with connection.cursor() as cursor:
        cursor.execute(f"TRUNCATE {', '.join(f'{name}.orders_order' for name in TENANTS)}")


def job_of(tenant):
    return Job.objects.in_scope(Tenant=tenant).get()


def run_worker():
    env = {
        "DJANGO_SETTINGS_MODULE": "tests.libraries.settings",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    manage("runworker", "--burst", "--processes=1", "--no-scheduler", env=env)


def link_to(row):
    return f'"{reverse("admin:django_jobs_job_change", args=[row.pk])}"'


def test_about_finds_and_cancels_only_this_tenants_jobs(orders):
    with schema_context("acme"):
        assert list(Job.objects.about(orders["acme"])) == [job_of("acme")]
        assert Job.objects.about(orders["acme"]).cancel() == 1
    assert job_of("acme").state == "cancelled" != job_of("globex").state


def test_a_records_admin_page_lists_only_this_tenants_jobs(admin_client):
    with schema_context("acme"):
        page = admin_client.get(reverse("admin:orders_order_change", args=[1])).text
    assert link_to(job_of("acme")) in page and link_to(job_of("globex")) not in page


@pytest.mark.parametrize("reader", ["acme", "globex", "public"])
def test_a_jobs_arguments_are_its_own_tenants_records(orders, reader):
    with schema_context("acme"):
        row = jobs.status_of.enqueue(orders["acme"])
    with schema_context(reader):
        event_job, record_job = Job.objects.in_scope(Tenant="acme").order_by("pk")
        assert record_job == row
        assert (event_job.args[0].instance.name, record_job.args[0].name) == ("acme", "acme")


def test_tenants_never_hold_up_each_others_ordered_events():
    run_jobs()
    jobs.seen.clear()
    for tenant, name in [("acme", "stuck"), ("acme", "behind it"), ("globex", "free")]:
        with schema_context(tenant):
            Order.objects.update(name=name)
    run_jobs(raise_errors=False)
    assert jobs.seen == [("update", "free")]


def test_a_shared_records_events_keep_their_order_whoever_writes():
    Job.objects.all().delete()
    with schema_context("acme"):
        Plan.objects.create(name="stuck")
    Plan.objects.update(name="by cron")
    run_jobs(raise_errors=False)
    assert jobs.seen == []


def test_a_jobs_page_names_its_tenant_and_links_to_that_tenants_jobs(admin_client):
    page = admin_client.get(link_to(job_of("acme")).strip('"')).text
    [link] = set(re.findall(r'href="([^"]*\?[^"]*acme[^"]*)"', page))
    listed = admin_client.get(html.unescape(link)).text
    assert link_to(job_of("acme")) in listed and link_to(job_of("globex")) not in listed


def test_each_tenants_record_has_a_timer_of_its_own():
    for tenant in TENANTS:
        with schema_context(tenant):
            Order.objects.update(due_at=timezone.now() + timedelta(days=1))
    with schema_context("globex"):
        Order.objects.update(due_at=None)
    run_jobs(scheduled=True)
    assert [row.result for row in Job.objects.filter(name=jobs.name_now.name, state="done")] == [
        "acme"
    ]


def test_catching_up_with_timers_finds_each_tenants_schema():
    for tenant in TENANTS:
        with schema_context(tenant), unwatched():
            Order.objects.update(due_at=timezone.now() + timedelta(days=1))
    Job.objects.all().delete()
    catching_up.scan_everything()
    assert [job_of(tenant).name for tenant in TENANTS] == [jobs.name_now.name] * 2


def test_one_worker_runs_each_job_in_its_tenants_schema():
    for tenant in TENANTS:
        with schema_context(tenant):
            jobs.name_now.enqueue(job_of(tenant).args[0])
    run_worker()
    assert [
        row.result for row in Job.objects.filter(name=jobs.name_now.name).order_by("pk")
    ] == TENANTS


def test_marking_the_starts_of_jobs_with_one_attempt_costs_no_new_connection():
    enqueue_many(jobs.session_number.prepare() for _ in range(2000))
    run_worker()
    sets = [mark.job_ids.split(",") for mark in StartMark.objects.all()]
    assert len(sets) > 1
    marked = Job.objects.filter(pk__in=[job_id for ids in sets for job_id in ids])
    # The thread hangs up once, on finding that the job makes no query.
    assert len({row.result for row in marked} - {None}) == 1
