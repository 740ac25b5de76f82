import copy
import pickle

import pytest
from asgiref.sync import async_to_sync
from django.db import DatabaseError, IntegrityError, connection, transaction
from django.db.models import F
from django.db.models.signals import post_save, pre_save

from django_jobs import On, watch
from django_jobs.models import Job
from django_jobs.testing import run_jobs
from tests.apps.events import jobs
from tests.apps.events.models import Label, Lead, Owner, Page, Plain, Sample


@pytest.fixture
def lead(log):
    lead = Lead.objects.create(name="Ada")
    log.take()
    return lead


@pytest.fixture
def receiver():
    connected = []

    def connect(signal, function):
        signal.connect(function, sender=Lead, weak=False)
        connected.append((signal, function))

    yield connect
    for signal, function in connected:
        signal.disconnect(function, sender=Lead)


def test_a_created_record_reaches_its_handler(db):
    lead = Lead.objects.create(name="Ada")
    run_jobs()
    [event] = jobs.received
    assert (event.action, event.model, event.pk, event.changes) == ("create", Lead, lead.pk, {})
    assert event.data == Lead.objects.values().get()
    assert event.instance == lead


def test_an_update_has_old_and_new_values(log, lead):
    lead.status = "won"
    lead.save()
    event = log.one()
    assert (event.action, event.changes) == ("update", {"status": ("new", "won")})
    assert event.data == Lead.objects.values().get()


def test_saving_what_is_stored_fires_nothing_though_auto_now_moves(log, lead):
    lead.save()
    assert log.take() == []


def test_get_or_create_and_update_or_create(log):
    lead, created = Lead.objects.get_or_create(email="a")
    assert created
    assert Lead.objects.get_or_create(email="a") == (lead, False)
    assert Lead.objects.update_or_create(email="a", defaults={"n": 2}) == (lead, False)
    other, _ = Lead.objects.update_or_create(email="b", defaults={"n": 3})
    assert log.brief() == [
        ("create", lead.pk, {}),
        ("update", lead.pk, {"n": (0, 2)}),
        ("create", other.pk, {}),
    ]


def test_the_async_twins(log):
    async def write():
        lead = await Lead.objects.acreate(email="a")
        lead.n = 1
        await lead.asave()
        await Lead.objects.aupdate_or_create(email="a", defaults={"n": 2})
        assert await Lead.objects.aupdate(n=3) == 1
        lead.n = 4
        assert await Lead.objects.abulk_update([lead], ["n"]) == 1
        await lead.adelete()
        await Lead.objects.aget_or_create(email="b")
        await Lead.objects.abulk_create([Lead()])
        await Lead.objects.all().adelete()

    async_to_sync(write)()
    assert [event.changes.get("n", event.action) for event in log.take()] == [
        *("create", (0, 1), (1, 2), (2, 3), (3, 4), "delete"),
        *("create", "create", "delete", "delete"),
    ]


@pytest.mark.parametrize("name", ["owner", "owner_id"])
def test_update_fields_limits_the_changes(log, lead, name):
    lead.owner, lead.status = Owner.objects.create(), "won"
    lead.save(update_fields=[name])
    event = log.one()
    assert event.changes == {"owner_id": (None, lead.owner_id)}
    assert event.data["status"] == "new"


def test_changes_are_against_what_the_database_held(log, lead):
    partial = Lead.objects.only("id").get()
    partial.status = "won"
    partial.save()
    assert log.one().changes == {"status": ("new", "won")}
    lead.save()
    assert log.one().changes == {"status": ("won", "new")}
    partial.refresh_from_db()
    partial.n = F("n") + 5
    partial.save()
    assert log.one().changes == {"n": (0, 5)}


def test_two_saves_in_one_transaction_join_up(log, lead):
    with transaction.atomic():
        for lead.status in ("b", "c"):
            lead.save()
    assert [e.changes["status"] for e in log.take()] == [("new", "b"), ("b", "c")]


def test_saving_a_record_that_is_gone_creates_it(log, lead):
    Lead.objects.all().delete()
    log.take()
    lead.save()
    assert log.brief() == [("create", lead.pk, {})]


def test_a_key_given_as_text_is_the_same_record(log, lead):
    Lead(pk=str(lead.pk), name="Bo").save()
    assert log.brief() == [("update", lead.pk, {"name": ("Ada", "Bo")})]


def test_update_fields_on_a_new_record_with_a_default_key_still_creates(log):
    Sample().save(update_fields=["body"])
    assert log.one().action == "create"


def test_restoring_a_row_that_the_manager_hides_is_an_update(log):
    page = Page.objects.create(hidden=True)
    assert log.one().data == {"id": page.pk, "hidden": True}
    page.hidden = False
    page.save()
    Page.objects.update(hidden=True)
    assert [e.changes["hidden"] for e in log.take()] == [(True, False), (False, True)]


def test_errors_are_those_of_django(log, lead):
    with pytest.raises(DatabaseError, match="did not affect any rows"), transaction.atomic():
        Lead(pk=lead.pk + 1).save(update_fields=["n"])
    with pytest.raises(IntegrityError), transaction.atomic():
        Lead.objects.create(pk=lead.pk)
    assert log.take() == []


@pytest.mark.django_db(transaction=True)
def test_a_write_and_its_job_commit_together_under_autocommit(log):
    def refuse_jobs(execute, sql, params, many, context):
        if Job._meta.db_table in sql:
            raise DatabaseError("The disk is full")
        return execute(sql, params, many, context)

    lead = Lead.objects.create()
    log.take()
    lead.n = 1
    writes = [Lead.objects.create, lead.save, lambda: Lead.objects.update(n=2), lead.delete]
    for write in writes:
        with pytest.raises(DatabaseError, match="full"), connection.execute_wrapper(refuse_jobs):
            write()
    with pytest.raises(KeyError), transaction.atomic():
        Lead.objects.create()
        raise KeyError
    assert list(Lead.objects.values_list("n", flat=True)) == [0]
    assert log.take() == []


@pytest.mark.django_db(transaction=True)
def test_save_signals_stay_outside_the_transaction(receiver):
    inside = []
    for signal in (pre_save, post_save):
        receiver(signal, lambda **kwargs: inside.append(connection.in_atomic_block))
    Lead.objects.create()
    assert inside == [False, False]


def test_writes_by_signal_receivers_come_in_order(log, lead, receiver):
    receiver(pre_save, lambda **kwargs: Lead.objects.update(n=1))
    receiver(post_save, lambda **kwargs: Lead.objects.update(n=3))
    lead.n = 2
    lead.save()
    assert [event.changes["n"] for event in log.take()] == [(0, 1), (1, 2), (2, 3)]


def test_loading_copying_and_pickling_cost_nothing(lead, django_assert_num_queries):
    with django_assert_num_queries(1):
        [loaded] = pickle.loads(pickle.dumps(Lead.objects.all()))
        assert copy.deepcopy(loaded) == pickle.loads(pickle.dumps(lead))
    assert vars(Lead.objects.get()).keys() == {
        "_state",
        *(f.attname for f in Lead._meta.concrete_fields),
    }
    assert vars(lead._state).keys() == vars(Plain.objects.create()._state).keys()


def test_a_write_that_cannot_fire_reads_nothing(db, django_assert_num_queries):
    row = Plain.objects.create()
    with django_assert_num_queries(1):
        row.save()
    watch(Plain, update=On(jobs.note, fields=["name"]))
    with django_assert_num_queries(4):
        row.save(update_fields=["n"])
        Plain.objects.update(n=2)
        Plain.objects.create()
        Plain.objects.bulk_create([Plain()])


@pytest.mark.only_db("postgresql")
@pytest.mark.django_db(transaction=True)
def test_postgresql_takes_two_round_trips(log, lead, django_assert_max_num_queries):
    lead.n = 1
    for write in (Lead.objects.create, lead.save):
        with django_assert_max_num_queries(5) as queries:
            write()
        # Django lists the BEGIN and COMMIT that it asked the driver for, sent or not.
        first, second = (q["sql"] for q in queries if "events" in q["sql"])
        assert first.startswith("BEGIN; ")
        assert second.endswith("; COMMIT")
    assert [event.changes for event in log.take()] == [{}, {"n": (0, 1)}]


@pytest.mark.django_db(transaction=True)
def test_a_second_job_that_cannot_be_stored_undoes_the_write_and_the_first(log, monkeypatch):
    watch(Lead, create=jobs.other)
    # No execute wrapper may do this, since with one COMMIT is never sent along with an INSERT.
    monkeypatch.setattr(jobs.other, "name", None)
    with pytest.raises(IntegrityError):
        Lead.objects.create()
    assert (Lead.objects.count(), log.take()) == (0, [])


@pytest.mark.parametrize("count", [1, 2, 5])
@pytest.mark.django_db(transaction=True)
def test_a_constraint_that_fails_at_the_commit_takes_the_jobs_with_it(log, count):
    watch(Lead, create=[jobs.other] * (count - 1))
    with pytest.raises(IntegrityError):
        Lead.objects.create(owner_id=900_000)
    assert (Lead.objects.count(), log.take()) == (0, [])
    lead = Lead.objects.create()
    assert [event.pk for event in log.take()] == [lead.pk] * count
    assert connection.get_autocommit()


@pytest.mark.django_db(transaction=True)
def test_a_transaction_managed_by_hand_stays_the_callers(log):
    transaction.set_autocommit(False)
    try:
        for _ in range(2):
            Lead.objects.create()
            Owner.objects.create()
            transaction.rollback()
    finally:
        transaction.set_autocommit(True)
    assert (Lead.objects.count(), Owner.objects.count(), log.take()) == (0, 0, [])


@pytest.mark.django_db(transaction=True)
def test_an_update_that_finds_nothing_to_write_fires_nothing(log):
    watch(Label, create=jobs.note, update=jobs.note)
    label = Label.objects.create()
    label.save()
    assert log.brief() == [("create", label.pk, {})]
