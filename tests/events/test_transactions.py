from contextlib import suppress

import pytest
from django.db import DatabaseError, DataError, IntegrityError, connection, transaction
from django.db.models import F
from django.db.transaction import TransactionManagementError

from django_jobs import On, watch
from django_jobs.events.orm.reading import Reader
from tests.apps.events.models import NOTE, Lead, Owner, Plain, twin, watched


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(
    "write",
    [Plain.objects.create, lambda: Plain.objects.bulk_create([Plain()])],
    ids=["one", "bulk"],
)
def test_an_inline_handler_may_write_other_watched_rows_under_autocommit(log, write):
    lead = Lead.objects.create()
    log.take()
    watch(Plain, create=On(lambda e: Lead.objects.filter(status="new").update(n=1), inline=True))
    write()
    assert log.brief() == [("update", lead.pk, {"n": (0, 1)})]


@pytest.mark.django_db(transaction=True)
def test_an_inline_handler_may_lock_and_stream_rows_under_autocommit():
    owner, seen = Owner.objects.create(), []
    owners = Owner.objects.select_for_update()
    watch(Plain, create=On(lambda event: seen.extend(owners.iterator()), inline=True))
    Plain.objects.create()
    assert seen == [owner]


@pytest.mark.django_db(transaction=True)
def test_a_field_may_write_other_watched_rows_while_it_is_saved(log, monkeypatch):
    def pre_save(instance, add):
        if add:
            Lead.objects.filter(status="new").update(n=1)
        return 0

    Lead.objects.create()
    log.take()
    watch(Plain, create=NOTE)
    monkeypatch.setattr(Plain._meta.get_field("n"), "pre_save", pre_save)
    Plain(pk=900_000).save()
    assert [event.action for event in log.take()] == ["update", "create"]


def swallow_a_failed_write(event):
    with suppress(IntegrityError):
        Owner.objects.create(name=None)


def swallow_a_failed_read(event):
    with suppress(DatabaseError), connection.cursor() as cursor:
        cursor.execute("SELECT 1 / 0")


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(
    "handler",
    [
        swallow_a_failed_write,
        pytest.param(swallow_a_failed_read, marks=pytest.mark.only_db("postgresql")),
    ],
)
def test_a_handler_that_swallows_a_database_error_cannot_lose_the_write_silently(handler):
    watch(Plain, create=On(handler, inline=True))
    with pytest.raises(TransactionManagementError, match=r"events\.Plain.*atomic\(\)"):
        Plain.objects.create()
    with transaction.atomic():
        with pytest.raises(TransactionManagementError):
            Plain.objects.create()
        Owner.objects.create()
    assert (Plain.objects.count(), Owner.objects.count()) == (0, 1)


def test_a_write_whose_rows_cannot_be_read_back_does_not_stay_without_its_job(log, monkeypatch):
    def fetch(*args):
        rows = usual(*args)
        if any("unreadable" in row for row in rows):
            raise ValueError("The driver cannot load this.")
        return rows

    Lead.objects.create()
    usual = Reader._fetch
    monkeypatch.setattr(Reader, "_fetch", fetch)
    with transaction.atomic(), pytest.raises(ValueError, match="cannot load"):
        Lead.objects.update(name="unreadable")
    assert Lead.objects.get().name == ""


@pytest.mark.only_db("postgresql")
@pytest.mark.django_db(transaction=True)
def test_a_filter_that_the_database_refuses_breaks_the_transaction_as_usual():
    Lead.objects.create()
    committed = []
    with transaction.atomic():
        transaction.on_commit(lambda: committed.append(True))
        with pytest.raises(DataError):
            Lead.objects.filter(n=1 / F("n")).update(name="x")
    assert committed == []


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("values", [{"name": None}, {"n": "many"}, {"owner_id": 900_000}])
def test_a_failed_save_leaves_the_connection_as_it_was(log, values):
    lead = Lead.objects.create()
    log.take()
    vars(lead).update(values)
    for write in (lead.save, Lead(**values).save):
        with pytest.raises((IntegrityError, ValueError)):
            write()
        assert connection.get_autocommit() and not connection.execute_wrappers
        with suppress(KeyError), transaction.atomic():
            Owner.objects.create()
            raise KeyError
    assert (Lead.objects.count(), Owner.objects.count(), log.take()) == (1, 0, [])


@pytest.mark.parametrize(
    "write",
    [
        lambda model: model.objects.create(n="many"),
        lambda model: model(pk=1, n="many").save(),
        lambda model: model.objects.update(n="many"),
        lambda model: model.objects.bulk_create([model(n="many")]),
        lambda model: model.objects.bulk_update([model(pk=1, n="many")], ["n"]),
        lambda model: model.objects.none().update(n=1),
        lambda model: model.objects.update(n=1),
        lambda model: model(pk="x").delete(),
    ],
)
def test_a_write_in_a_broken_transaction_ends_as_it_does_unwatched(db, write):
    def outcome(model):
        with transaction.atomic():
            transaction.set_rollback(True)
            try:
                return write(model)
            except Exception as error:
                return type(error)

    assert outcome(watched.Item) == outcome(twin.Item)
