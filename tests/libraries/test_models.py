"""Libraries that give models their own fields, managers and ways of saving."""

import pytest
from django.core.checks import run_checks
from django.db import transaction
from django.db.models import Count, OuterRef, Subquery
from django.utils import translation
from django_cte import CTE, with_cte
from djmoney.money import Money
from simple_history.utils import bulk_create_with_history

from django_jobs import On, watch
from django_jobs.events import spool
from django_jobs.models import Job
from django_jobs.testing import run_jobs
from tests.libraries.shop.models import Article, Buyer, Comment, Contact, Item, Lead, Policy, Sale


def fired(log):
    return [(event.action, event.model) for event in log.take()]


def test_the_checks_find_nothing_amiss():
    assert run_checks(tags=["django_jobs"]) == []


def test_polymorphic_writes_fire_for_parent_and_child(log):
    Buyer.objects.create()
    Contact.objects.instance_of(Buyer).update(name="Ada")
    Contact.objects.all().delete()
    events = fired(log)
    for model in (Contact, Buyer):
        assert [action for action, of in events if of is model] == ["create", "update", "delete"]


def test_polymorphic_create_from_super_creates_the_child(log):
    contact = Contact.objects.create()
    log.take()
    Buyer.objects.create_from_super(contact, plan="gold")
    assert [event for event in fired(log) if event[0] != "update"] == [("create", Buyer)]


@pytest.mark.parametrize("language", ["en", "de"])
def test_modeltranslation_fires_a_fields_handler_for_each_language(log, language):
    article = Article.objects.create(title_en="old", title_de="old")
    with translation.override(language):
        assert Article.objects.filter(title="old").update(title="new") == 1
        article.refresh_from_db()
        article.title = "newer"
        article.save()
    changes = [event.changes[f"title_{language}"] for event in log.take()]
    assert changes == [("old", "new"), ("new", "newer")]


def test_model_utils_time_stamp_alone_is_no_change():
    lead = Lead.objects.create(name="A", slug="a")
    lead.save()
    assert not Job.objects.exists()
    lead.name = "B"
    lead.save()
    run_jobs()
    # One for the name and one for the slug, whose own save changes nothing.
    assert [job.state for job in Job.objects.all()] == ["done", "done"]


def test_model_utils_soft_delete_is_an_update(log):
    comment = Comment.all_objects.create()
    log.take()
    Comment.available_objects.all().delete()
    assert log.brief() == [("update", comment.pk, {"is_removed": (False, True)})]


def test_model_utils_tracker_still_follows_saves(log):
    comment = Comment.all_objects.create()
    comment.text = "new"
    assert comment.tracker.changed() == {"text": ""}
    comment.save()
    assert (comment.tracker.changed(), log.take()[-1].changes) == ({}, {"text": ("", "new")})


def test_model_utils_tracker_leaves_the_transaction_usable_after_a_handlers_error():
    watch(Comment, create=On(lambda event: 1 / 0, inline=True))
    with transaction.atomic():
        with pytest.raises(ZeroDivisionError):
            Comment.all_objects.create()
        assert not Comment.all_objects.exists()


def test_money_fires_when_only_its_currency_changes(log):
    item = Item.objects.create(price=Money(6, "EUR"))
    item.price = Money(6, "USD")
    item.save()
    assert log.one().changes == {"price_currency": ("EUR", "USD")}


def test_money_is_filtered_and_updated_in_bulk(log):
    item = Item.objects.create(price=Money(6, "EUR"))
    Item.objects.create(price=Money(6, "USD"))
    assert Item.objects.filter(price=Money(6, "EUR")).update(price=7) == 1
    assert log.brief() == [("update", item.pk, {"price": (6, 7)})]


def test_simple_history_rows_do_not_fire_the_handlers_of_their_base(log):
    policy = Policy.objects.create(name="a")
    policy.name = "b"
    policy.save()
    bulk_create_with_history([Policy(name="c")], Policy)
    assert Policy.history.count() == 3
    assert fired(log) == [("create", Policy), ("update", Policy), ("create", Policy)]


@pytest.mark.only_db("sqlite", "postgresql")
def test_cte_in_the_filter_of_an_update(log):
    _, large = Sale.objects.bulk_create([Sale(total=5), Sale(total=500)])
    cte = CTE(Sale.objects.filter(total__gt=100).values("id"))
    with_cte(cte, select=Sale).filter(pk__in=cte.queryset().values("id")).update(rank=1)
    assert log.brief() == [("update", large.pk, {"rank": (0, 1)})]


@pytest.mark.only_db("sqlite", "postgresql")
def test_cte_in_the_values_of_a_large_update_sees_none_of_its_writes(log, monkeypatch):
    monkeypatch.setattr(spool, "PAGE_SIZE", 2)
    Sale.objects.bulk_create(Sale(total=5) for _ in range(5))
    cte = CTE(
        Sale.objects.filter(rank=0).values("total").annotate(n=Count("id")), materialized=True
    )
    unranked = cte.queryset().filter(total=OuterRef("total")).values("n")
    with_cte(cte, select=Sale).update(rank=Subquery(unranked))
    assert [event.changes for event in log.take()] == [{"rank": (0, 5)}] * 5
