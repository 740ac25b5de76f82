"""Rows are found again by their keys as stored, whatever Python makes of those."""

from uuid import uuid4

import pytest
from django.db import NotSupportedError, connection, transaction
from django.db.models import Value

from tests.apps.events.models import Coupon, Lead, Reading, Sample, Tick


def actions(log):
    return [event.action for event in log.take()]


@pytest.mark.only_db("sqlite", "postgresql", "mariadb")
@pytest.mark.parametrize("model", [Tick, Reading, Coupon])
@pytest.mark.parametrize("is_bulk", [False, True])
def test_a_key_that_does_not_survive_conversion(log, model, is_bulk):
    model.objects.bulk_create([model()]) if is_bulk else model.objects.create()
    pk = model.objects.get().pk
    assert model.objects.update(n=1) == 1
    assert model.objects.filter(n=1).delete()[0] == 1
    assert not model.objects.exists()
    assert log.brief() == [("create", pk, {}), ("update", pk, {"n": (0, 1)}), ("delete", pk, {})]


@pytest.mark.only_db("sqlite")
def test_keys_that_another_program_spelled_its_own_way(log):
    Sample.objects.create()
    with connection.cursor() as cursor:
        cursor.execute("UPDATE events_sample SET id = %s", [str(uuid4())])
        for at in ("2027-01-02T03:04:05", "2027-01-02 03:04:05"):
            cursor.execute("INSERT INTO events_tick VALUES (%s, 0)", [at])
    log.take()
    assert (Sample.objects.update(n=1), Tick.objects.update(n=1)) == (1, 2)
    assert (Sample.objects.all().delete()[0], Tick.objects.all().delete()[0]) == (1, 2)
    assert actions(log) == ["update"] * 3 + ["delete"] * 3


def test_a_save_by_a_key_that_is_an_expression_is_refused_and_undone(log):
    lead = Lead.objects.create()
    with pytest.raises(NotSupportedError, match="cannot be found"), transaction.atomic():
        Lead(pk=Value(lead.pk), n=1).save()
    assert (Lead.objects.get().n, actions(log)) == (0, ["create"])
