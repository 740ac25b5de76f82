from django_jobs import watch
from django_jobs.models import Job
from tests.apps.events import jobs
from tests.apps.events.models import (
    Bar,
    Cafe,
    Draft,
    Lead,
    LeadProxy,
    Licence,
    Place,
    Plain,
    PlainProxy,
    Shop,
)


def fired(log):
    return sorted((event.model.__name__, event.action, *event.changes) for event in log.take())


def test_a_write_through_a_proxy_fires_the_models_declaration(log):
    lead = LeadProxy.objects.create()
    LeadProxy.objects.update(n=1)
    assert Job.objects.about(lead).count() == 2
    lead.delete()
    assert [(e.model, e.action) for e in log.take()] == [
        (Lead, action) for action in ("create", "update", "delete")
    ]


def test_a_write_through_the_model_fires_a_proxys_declaration(log):
    watch(PlainProxy, create=jobs.note)
    Plain.objects.create()
    assert type(log.one().instance) is PlainProxy


def test_an_abstract_declaration_fires_once_and_can_be_switched_off(log):
    Shop.objects.create()
    Draft.objects.create()
    assert fired(log) == [("Place", "create")]


def test_parent_and_child_each_see_their_own_record(log):
    cafe = Cafe.objects.create(name="Blue", seats=4)
    assert {event.model: event.data for event in log.take()} == {
        Place: {"id": cafe.pk, "name": "Blue"},
        Cafe: {"id": cafe.pk, "place_ptr_id": cafe.pk, "name": "Blue", "seats": 4},
    }
    cafe.name, cafe.seats = "Red", 5
    cafe.save()
    assert fired(log) == [("Cafe", "update", "name", "seats"), ("Place", "update", "name")]
    assert Cafe.objects.filter(name="Red").update(seats=6) == 1
    assert fired(log) == [("Cafe", "update", "seats")]
    assert Cafe.objects.update(name="Tan", seats=7) == 1
    assert fired(log) == [("Cafe", "update", "name", "seats"), ("Place", "update", "name")]
    cafe.delete()
    assert fired(log) == [("Cafe", "delete"), ("Place", "delete")]


def test_a_write_through_the_parent_or_a_sibling_reaches_the_child(log, upsert_by):
    pk = Cafe.objects.create().pk
    log.take()
    writes = [
        Place(pk=pk, name="a").save,
        lambda: Place.objects.update(name="b"),
        Shop(place_ptr_id=pk, name="c").save,
        lambda: Place.objects.bulk_create(
            [Place(pk=pk, name="d")], update_fields=["name"], **upsert_by("id")
        ),
    ]
    for write in writes:
        write()
        assert fired(log) == [("Cafe", "update", "name"), ("Place", "update", "name")]
    Place.objects.all().delete()
    assert fired(log) == [("Cafe", "delete"), ("Place", "delete")]


def test_a_child_comes_and_goes_while_its_parent_stays(log):
    place = Place.objects.create(name="Blue")
    log.take()
    cafe = Cafe.objects.create(place_ptr=place, name="Blue")
    assert fired(log) == [("Cafe", "create")]
    cafe.delete(keep_parents=True)
    assert fired(log) == [("Cafe", "delete")]


def test_two_parents_with_keys_of_their_own(log):
    Licence.objects.create(pk=500_000)
    bar = Bar(licence_id=500_000, number=1)
    log.take()
    bar.save()
    assert fired(log) == [("Bar", "create"), ("Licence", "update", "number"), ("Place", "create")]
    Licence.objects.update(number=2)
    Bar.objects.update(number=3)
    assert fired(log) == [("Bar", "update", "number")] * 2 + [("Licence", "update", "number")] * 2
    bar.delete()
    assert fired(log) == [("Bar", "delete"), ("Licence", "delete"), ("Place", "delete")]
