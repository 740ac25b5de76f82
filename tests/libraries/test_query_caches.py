"""django-cacheops and django-cachalot."""

import pytest
from django.db import connection

from django_jobs.models import Job
from django_jobs.testing import run_jobs
from tests.libraries.shop.jobs import status_of
from tests.libraries.shop.models import Invoice, Receipt

each_cache = pytest.mark.parametrize("model", [Invoice, Receipt], ids=["cacheops", "cachalot"])


def change_unseen(model, status):
    with connection.cursor() as cursor:
        cursor.execute(f"UPDATE {model._meta.db_table} SET status = %s", [status])


@each_cache
def test_the_projects_own_reads_are_still_cached(model):
    model.objects.create(status="old")
    assert model.objects.get().status == "old"
    change_unseen(model, "new")
    assert model.objects.get().status == "old"


@each_cache
def test_update_reaches_the_rows_that_match_now(log, model):
    record = model.objects.create(status="draft")
    due = model.objects.filter(status="due")
    assert due.update(status="sent") == 0
    change_unseen(model, "due")
    assert due.update(status="sent") == 1
    assert log.brief() == [("update", record.pk, {"status": ("due", "sent")})]


@each_cache
def test_a_job_gets_its_record_as_it_is_now(model):
    record = model.objects.create(status="old")
    for status in ("first", "second"):
        change_unseen(model, status)
        row = status_of.enqueue(record)
        run_jobs()
        assert Job.objects.get(pk=row.pk).result == status


@each_cache
def test_an_events_instance_is_the_record_as_it_is_now(model):
    model.objects.create(status="old")
    model.objects.update(status="new")
    for status in ("first", "second"):
        change_unseen(model, status)
        assert Job.objects.get().args[0].instance.status == status


@pytest.mark.parametrize(
    "count",
    [
        lambda jobs: jobs.count(),
        lambda jobs: jobs[:5].count(),
        lambda jobs: len(jobs.values_list("pk")),
        lambda jobs: int(jobs.exists()),
        lambda jobs: int(jobs.first() is not None),
    ],
)
def test_the_queues_tables_are_never_cached(count):
    assert count(Job.objects.all()) == 0
    status_of.enqueue(None)
    assert count(Job.objects.all()) == 1
