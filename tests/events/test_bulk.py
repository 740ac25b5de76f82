import tracemalloc
from itertools import pairwise

import pytest
from django.core.exceptions import FieldDoesNotExist, FieldError
from django.db import IntegrityError, connection, transaction
from django.db.models import Count, F, Max, OuterRef, Subquery, Value
from django.db.models.functions import Concat, Now

from django_jobs import On, suppress_events, watch
from django_jobs.events import spool
from django_jobs.models import Job
from tests.apps.events import jobs
from tests.apps.events.models import Account, Label, Lead, Owner, Plain, Sample, Seat


@pytest.fixture
def leads(log):
    """Five, whose n and email count from 0."""
    with suppress_events():
        return [Lead.objects.create(n=n, email=str(n)) for n in range(5)]


@pytest.fixture(params=["one chunk", "many chunks"])
def chunking(request, monkeypatch):
    if request.param == "many chunks":
        monkeypatch.setattr(spool, "PAGE_SIZE", 2)


def created(leads):
    """The events of the rows that are not among these."""
    old = {lead.pk for lead in leads}
    return [("create", pk, {}) for pk in stored("pk") if pk not in old]


def stored(field="n"):
    return list(Lead.objects.order_by("pk").values_list(field, flat=True))


@pytest.mark.parametrize("batch_size", [None, 2])
def test_bulk_create_fires_once_per_row(log, batch_size):
    objs = [Lead(n=1), Lead(n=2), Lead(pk=900_000, n=3), Lead(n=4)]
    assert Lead.objects.bulk_create(iter(objs), batch_size) == objs
    events = sorted(log.take(), key=lambda event: event.pk)
    assert [event.data for event in events] == list(Lead.objects.order_by("pk").values())
    assert bool(objs[0].pk) == connection.features.can_return_rows_from_bulk_insert


@pytest.mark.only_db("mysql", "mariadb")
def test_bulk_create_where_ids_go_up_in_steps(log):
    with connection.cursor() as cursor:
        cursor.execute("SET auto_increment_increment = 3")
        try:
            Lead.objects.bulk_create([Lead(), Lead(), Lead()])
        finally:
            cursor.execute("SET auto_increment_increment = 1")
    assert [event.pk for event in log.take()] == stored("pk")


def test_ignore_conflicts_fires_for_inserted_rows_only(log, leads):
    objs = [Lead(email=email) for email in ("0", "a", "1", "a", None, "b")]
    objs += [Lead(pk=leads[0].pk), Lead(pk=900_000, email="c"), Lead(pk=900_001, email="2")]
    Lead.objects.bulk_create(objs, ignore_conflicts=True)
    assert log.brief() == created(leads)
    assert len(stored()) == 9
    assert objs[1].pk is None
    Lead.objects.bulk_create([Lead(email="0")], ignore_conflicts=True)
    assert log.take() == []


def test_update_conflicts_tells_new_changed_and_unchanged_rows_apart(
    log, leads, upsert_by, chunking
):
    rows = [("0", 0), ("a", 5), (Concat(Value(""), Value("1")), 9), (None, 6), ("b", 7)]
    objs = [Lead(email=email, n=n, status="ignored") for email, n in rows]
    Lead.objects.bulk_create(objs, update_fields=["n"], **upsert_by("email"))
    assert log.brief() == [("update", leads[1].pk, {"n": (1, 9)}), *created(leads)]
    assert len(stored()) == 8


@pytest.mark.only_db("sqlite", "mysql", "mariadb")
def test_a_row_that_one_upsert_inserts_and_overwrites_fires_once(log, upsert_by):
    objs = [Lead(email="a", n=1), Lead(email="a", n=2)]
    Lead.objects.bulk_create(objs, update_fields=["n"], **upsert_by("email"))
    event = log.one()
    assert (event.action, event.data["n"]) == ("create", 2)


def test_update_conflicts_on_a_generated_column(log, upsert_by):
    account = Account.objects.create(email="ada")
    objs = [Account(email="ADA", n=1)]
    Account.objects.bulk_create(objs, update_fields=["n"], **upsert_by("folded"))
    assert log.brief()[1:] == [("update", account.pk, {"n": (0, 1)})]


@pytest.mark.only_db("mysql", "mariadb")
def test_update_conflicts_follows_the_collation(log):
    lead = Lead.objects.create(email="ada")
    Lead.objects.bulk_create([Lead(email="ADA", n=1)], update_conflicts=True, update_fields=["n"])
    assert log.brief()[1:] == [("update", lead.pk, {"n": (0, 1)})]


def test_update_fires_for_changed_rows_and_counts_matched_ones(log, leads, chunking):
    assert Lead.objects.filter(n__lt=3).update(n=1) == 3
    assert log.brief() == [
        ("update", leads[0].pk, {"n": (0, 1)}),
        ("update", leads[2].pk, {"n": (2, 1)}),
    ]
    assert Lead.objects.filter(n=99).update(n=1) == Lead.objects.none().update(n=1) == 0


def test_bulk_update(log, leads, chunking):
    leads[1].n, leads[2].n, leads[3].status = 10, F("n") + 10, "unsaved"
    assert Lead.objects.bulk_update(leads, ["n"]) == 5
    assert [event.changes for event in log.take()] == [{"n": (1, 10)}, {"n": (2, 12)}]


def test_update_through_joins_aggregates_and_annotations(log, leads, chunking):
    labels = [Label.objects.create(), Label.objects.create()]
    for lead in leads[:3]:
        lead.labels.set(labels)
    log.take()
    assert Lead.objects.filter(labels__in=labels).update(n=F("n") + 10) == 3
    assert Lead.objects.annotate(k=Count("labels")).filter(k=0).update(status="bare") == 2
    assert Lead.objects.annotate(more=F("n") * 2).filter(more__gt=0).update(n=F("more")) == 5
    assert stored() == [20, 22, 24, 6, 8]
    assert len(log.take()) == 10


@pytest.mark.only_db("sqlite", "postgresql")
def test_a_filter_that_reads_its_own_table_is_evaluated_once(log, leads, chunking):
    for order in ("pk", "?"):
        Lead.objects.update(status="new")
        log.take()
        some = Lead.objects.filter(status="new").order_by(order)[:3]
        assert Lead.objects.filter(pk__in=some).update(status="taken") == 3
        taken = Lead.objects.filter(status="taken")
        assert {event.pk for event in log.take()} == {lead.pk for lead in taken}


@pytest.mark.only_db("postgresql", "mariadb")
def test_values_that_read_their_own_table_see_it_as_it_was(log, leads, chunking):
    peers = Lead.objects.filter(status=OuterRef("status")).values("status")
    Lead.objects.update(n=Subquery(peers.annotate(top=Max("n")).values("top")) + 1)
    assert stored() == [5] * 5
    assert len(log.take()) == 5


@pytest.mark.only_db("mysql", "mariadb")
def test_an_ordered_update_keeps_its_order(log, leads, chunking):
    Lead.objects.order_by("-n").update(email=F("n") + 1)
    assert stored("email") == list("12345")


def test_now_is_one_moment_for_all_rows(leads, chunking):
    Lead.objects.update(touched=Now(), n=9)
    assert len(set(stored("touched"))) == 1


def test_update_of_a_primary_key_is_refused(log, leads):
    with pytest.raises(ValueError, match=r"cannot change events\.Lead\.id"):
        Lead.objects.filter(n=0).update(id=900_000)
    with pytest.raises(ValueError, match=r"cannot change events\.Seat\.number"):
        Seat.objects.update(number=2)
    with suppress_events():
        assert Lead.objects.filter(n=0).update(id=900_000) == 1


def test_bad_arguments_raise_as_usual_and_leave_the_transaction_usable(log, leads):
    with pytest.raises(FieldDoesNotExist):
        Lead.objects.update(nope=1)
    with pytest.raises(FieldError):
        Lead.objects.update(name=F("owner__name"))
    with pytest.raises(FieldError):
        Lead.objects.none().update(n=F("nope"))
    with pytest.raises(TypeError, match="slice"):
        Lead.objects.all()[:1].update(n=1)
    with pytest.raises(ValueError, match="Batch size"):
        Lead.objects.bulk_create([Lead()], batch_size=0)
    assert log.take() == []


def test_a_failure_in_a_late_chunk_undoes_everything(log, leads, chunking):
    with pytest.raises(IntegrityError), transaction.atomic():
        Lead.objects.filter(n__gt=0).update(email=F("n") % 3 + 10)
    assert stored("email") == list("01234")
    assert log.take() == []


def test_reverse_managers(log, leads):
    owner = Owner.objects.create()
    a, b, c = leads[:3]
    given, taken = {"owner_id": (None, owner.pk)}, {"owner_id": (owner.pk, None)}
    owner.leads.add(a, b)
    assert log.brief() == [("update", a.pk, given), ("update", b.pk, given)]
    owner.leads.remove(a)
    assert log.brief() == [("update", a.pk, taken)]
    owner.leads.set([c])
    assert log.brief() == [("update", b.pk, taken), ("update", c.pk, given)]
    owner.leads.clear()
    assert log.brief() == [("update", c.pk, taken)]


def test_many_to_many_links(log, leads):
    def links():
        return sorted((e.action, e.data["lead_id"], e.data["label_id"]) for e in log.take())

    lead, red, blue = leads[0], Label.objects.create(), Label.objects.create()
    lead.labels.add(red)
    red.leads.add(lead)
    assert links() == [("create", lead.pk, red.pk)]
    lead.labels.set([blue])
    assert links() == [("create", lead.pk, blue.pk), ("delete", lead.pk, red.pk)]
    Label.objects.all().delete()
    assert links() == [("delete", lead.pk, blue.pk)]


def test_a_bulk_write_costs_a_few_statements_per_chunk(db, django_assert_max_num_queries):
    watch(Plain, create=jobs.note, update=jobs.note, delete=jobs.note)
    writes = [
        lambda: Plain.objects.bulk_create(Plain() for _ in range(1000)),
        lambda: Plain.objects.update(n=1),
        lambda: Plain.objects.all().delete(),
    ]
    for write in writes:
        with django_assert_max_num_queries(40):
            write()
    assert Job.objects.count() == 3000


def test_the_memory_of_an_update_does_not_grow_with_its_rows(db, monkeypatch):
    monkeypatch.setattr(spool, "PAGE_SIZE", 20)

    def peak():
        tracemalloc.start()
        try:
            Sample.objects.update(n=F("n") + 1)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    watch(Sample, update=On(lambda event: None, inline=True))
    peaks = []
    for count in (60, 240):
        with suppress_events():
            Sample.objects.bulk_create(Sample(body="x" * 20_000) for _ in range(count))
        with suppress_events(jobs.note):
            peaks.append(peak())
    assert peaks[1] < peaks[0] * 1.5


def test_an_update_may_cut_the_join_that_its_filter_follows(log, chunking):
    chain = [Plain.objects.create() for _ in range(6)]
    for child, parent in pairwise(chain):
        Plain.objects.filter(pk=child.pk).update(parent=parent)
    watch(Plain, update=jobs.note)
    assert Plain.objects.filter(plain__n=0).update(parent=None, n=1) == 5
    assert len(log.take()) == 5


@pytest.mark.only_db("postgresql")
def test_an_upsert_of_rows_that_refer_to_each_other_under_immediate_constraints(log, upsert_by):
    with connection.cursor() as cursor:
        cursor.execute("SET CONSTRAINTS ALL IMMEDIATE")
    watch(Plain, create=jobs.note)
    rows = [Plain(pk=900_001), Plain(pk=900_002, parent_id=900_001)]
    Plain.objects.bulk_create(rows, update_fields=["n"], **upsert_by("pk"))
    assert log.brief() == [("create", 900_001, {}), ("create", 900_002, {})]
