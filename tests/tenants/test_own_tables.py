"""Each tenant has a schema or a database of its own, and so a record 1 of its own."""

from contextlib import contextmanager

import pytest
from django.db import connection

from django_jobs.api import scopes
from django_jobs.models import Job
from django_jobs.monitoring import links
from django_jobs.testing import run_jobs
from tests.apps.backoffice.models import Customer
from tests.apps.core.jobs import echo
from tests.apps.core.models import Note
from tests.apps.keys import jobs
from tests.apps.keys.models import Deal
from tests.concurrency.support import start

TENANTS = ("acme", "bolt")


class Schema(jobs.Tenant):
    @contextmanager
    def restore(self, name):
        before = self.capture()
        with super().restore(name), connection.cursor() as cursor:
            cursor.execute(f"SET search_path = {name or 'public'}, public")
            try:
                yield
            finally:
                cursor.execute(f"SET search_path = {before or 'public'}, public")


class Database(jobs.Tenant):
    """A context and a router in one."""

    def restore(self, name):
        if name not in (None, *TENANTS):
            raise LookupError(name)
        return super().restore(name)

    def db_for_write(self, model, **hints):
        is_theirs = model._meta.app_label != "django_jobs" and self.capture() == "bolt"
        return "other" if is_theirs else "default"

    db_for_read = db_for_write


@pytest.fixture
def schema(settings):
    settings.DJANGO_JOBS = {"CONTEXTS": [Schema]}
    scopes.of_record.cache_clear()
    with connection.cursor() as cursor:
        for name in TENANTS:
            cursor.execute(f"CREATE SCHEMA {name}")
            for table in (Note._meta.db_table, Deal._meta.db_table):
                cursor.execute(f"CREATE TABLE {name}.{table} (LIKE {table} INCLUDING ALL)")
    yield Schema().restore
    scopes.of_record.cache_clear()


def enqueue_for_each(tenant):
    rows = {}
    for name in TENANTS:
        with tenant(name):
            rows[name] = echo.enqueue(Note.objects.create(pk=1, text=name))
    return rows


@pytest.mark.only_db("postgresql")
def test_about_never_reaches_another_schemas_record(schema):
    rows = enqueue_for_each(schema)
    public = echo.enqueue(Note.objects.create(pk=1))
    assert Job.objects.about(Note, 1).get() == public
    with schema("acme"):
        assert Job.objects.about(Note, 1).cancel() == 1
    assert Job.objects.get(state="cancelled") == rows["acme"]


@pytest.mark.only_db("postgresql")
@pytest.mark.parametrize("reader", ["acme", "bolt", None])
def test_arguments_and_results_are_the_jobs_own_records(schema, reader):
    row = enqueue_for_each(schema)["bolt"]
    run_jobs()
    row.refresh_from_db()
    with schema(reader):
        assert (row.args[0].text, row.result.text) == ("bolt", "bolt")
        assert scopes.current().get("Schema") == reader


@pytest.mark.only_db("postgresql")
def test_events_of_two_schemas_records_neither_wait_for_each_other_nor_mix(schema):
    for stage, name in enumerate(TENANTS, 1):
        with schema(name):
            Deal.objects.create(pk=1)
            Deal.objects.update(stage=stage)
    running = start()
    with schema("acme"):
        assert [row.args[0].instance.stage for row in running] == [1, 2]


@pytest.mark.django_db(databases=["default", "other"])
def test_about_never_reaches_another_databases_record(settings):
    settings.DJANGO_JOBS, settings.DATABASE_ROUTERS = {"CONTEXTS": [Database]}, [Database()]
    rows = enqueue_for_each(Database().restore)
    assert Job.objects.about(Note.objects.get()).get() == rows["acme"]
    assert rows["bolt"].args[0].text == "bolt"
    with Database().restore("bolt"):
        assert Job.objects.about(Note.objects.get()).get() == rows["bolt"]


@pytest.mark.once
def test_the_records_of_a_tenant_that_is_gone_are_not_looked_for_in_another(settings):
    settings.DJANGO_JOBS = {"CONTEXTS": [Database]}
    with jobs.Tenant().restore("gone"):
        row = echo.enqueue(Note.objects.create(pk=1))
    assert repr(row.args) == "[<core.note 1>]"


@pytest.mark.once
def test_another_tenants_record_has_no_link():
    tenant = jobs.Tenant().restore
    with tenant("acme"):
        row = echo.enqueue(Customer.objects.create())
        assert links.record_url(row, links.record_of(row)).endswith("/change/")
    with tenant("bolt"):
        assert links.record_url(row, links.record_of(row)) == ""


@pytest.mark.only_db("postgresql")
def test_reading_a_job_of_a_dropped_schema_leaves_the_transaction_usable(schema):
    row = enqueue_for_each(schema)["bolt"]
    with connection.cursor() as cursor:
        cursor.execute(f"DROP SCHEMA bolt CASCADE; DROP TABLE {Note._meta.db_table}")
    assert repr(row.args) == "[<core.note 1>]"
    assert Job.objects.count() == 2
