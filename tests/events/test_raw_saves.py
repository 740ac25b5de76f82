"""save_base(raw=True) outside a fixture, which writes one table and calls no pre_save()."""

from django.db import connection

from tests.apps.events.models import Cafe, Page, Place


def seen(log):
    return [(event.action, event.model, event.changes) for event in log.take()]


def test_it_creates_and_updates_like_any_save(log):
    page = Page()
    page.save_base(raw=True)
    page.hidden = True
    page.save_base(raw=True)
    page.save_base(raw=True)
    assert seen(log) == [("create", Page, {}), ("update", Page, {"hidden": (False, True)})]


def test_giving_a_record_a_childs_row_creates_only_the_child(log):
    place = Place.objects.create(name="Corner")
    log.take()
    Cafe(place_ptr_id=place.pk, seats=4).save_base(raw=True, force_insert=True)
    event = log.one()
    assert (event.action, event.model, event.data["name"]) == ("create", Cafe, "Corner")


def test_a_child_that_is_saved_before_its_parent_is_created_with_the_parent(log):
    with connection.constraint_checks_disabled():
        Cafe(place_ptr_id=900_000).save_base(raw=True)
        assert seen(log) == []
        Place(pk=900_000).save_base(raw=True)
    assert seen(log) == [("create", Place, {}), ("create", Cafe, {})]
