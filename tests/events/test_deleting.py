import pytest
from django.contrib import admin
from django.contrib.admin.actions import delete_selected
from django.contrib.messages.storage.cookie import CookieStorage
from django.db.models.deletion import Collector
from django.db.models.signals import post_delete, pre_delete

from django_jobs import suppress_events, watch
from tests.apps.events import jobs
from tests.apps.events.models import Lead, Owner, Plain, Remark


def test_a_delete_has_the_key_and_the_stored_values(log):
    lead = Lead.objects.create(name="Ada")
    data = log.one().data
    lead.name = "unsaved"
    assert lead.delete() == (1, {"events.Lead": 1})
    event = log.one()
    assert (event.action, event.pk, event.data, event.instance) == (
        "delete",
        data["id"],
        data,
        None,
    )
    assert lead.pk is None


def test_a_row_that_is_already_gone_fires_nothing(log):
    remark = Remark.objects.create(lead=Lead.objects.create())
    Remark.objects.all().delete()
    assert [event.action for event in log.take()] == ["create", "create", "delete"]
    assert remark.delete()[0] == 0
    assert log.take() == []


def test_the_admins_bulk_delete(log, rf, admin_user):
    pks = [Lead.objects.create().pk, Lead.objects.create().pk]
    log.take()
    request = rf.post("/", {"post": "yes"})
    request.user, request._messages = admin_user, CookieStorage(request)
    delete_selected(admin.ModelAdmin(Lead, admin.site), request, Lead.objects.all())
    assert log.brief() == [("delete", pk, {}) for pk in pks]


def test_each_record_of_a_cascade_fires_once(log):
    with suppress_events():
        owner = Owner.objects.create()
        pk = owner.pk
        doomed = Lead.objects.create(keeper=owner, owner=owner)
        lost = Remark.objects.create(lead=doomed, fallback=owner)
        orphan = Lead.objects.create(owner=owner, reviewer=owner)
        kept = Remark.objects.create(lead=orphan, fallback=owner)
    assert owner.delete() == (3, {"events.Owner": 1, "events.Lead": 1, "events.Remark": 1})
    taken = log.take()
    events = {(event.model, event.pk): event for event in taken}
    assert len(taken) == 4
    assert events[Remark, lost.pk].action == events[Lead, doomed.pk].action == "delete"
    assert (
        events[Lead, doomed.pk].data["keeper_id"] == events[Lead, doomed.pk].data["owner_id"] == pk
    )
    assert events[Lead, orphan.pk].changes == {"owner_id": (pk, None), "reviewer_id": (pk, None)}
    assert events[Remark, kept.pk].changes == {"fallback_id": (pk, None)}


def test_set_default_and_set_null_on_rows_that_are_already_loaded(log):
    owner = Owner.objects.create()
    lead = Lead.objects.create(owner=owner)
    remark = Remark.objects.create(lead=lead, fallback=owner)
    log.take()
    collector = Collector("default")
    collector.add_field_update(Lead.owner.field, None, [lead])
    collector.add_field_update(Remark.fallback.field, None, [remark])
    collector.add([owner])
    gone = (owner.pk, None)
    collector.delete()
    assert [event.changes for event in log.take()] == [{"owner_id": gone}, {"fallback_id": gone}]


def test_a_deleted_tree_keeps_its_foreign_keys(log):
    watch(Plain, delete=jobs.note)
    root = Plain.objects.create()
    branch = Plain.objects.create(parent=root)
    leaf = Plain.objects.create(parent=branch)
    parents = {root.pk: None, branch.pk: root.pk, leaf.pk: branch.pk}
    root.delete()
    assert {event.pk: event.data["parent_id"] for event in log.take()} == parents


@pytest.mark.parametrize("signal", [pre_delete, post_delete])
def test_a_receivers_write_in_the_middle_of_a_delete_joins_up(log, signal):
    def count_down(**kwargs):
        Lead.objects.update(n=0)

    lead = Lead.objects.create(n=1)
    Remark.objects.create(lead=lead)
    log.take()
    signal.connect(count_down, sender=Remark)
    try:
        lead.delete()
    finally:
        signal.disconnect(count_down, sender=Remark)
    events = [(e.action, e.data["n"]) for e in log.take() if e.model is Lead]
    assert events == [("update", 0), ("delete", 0)]
