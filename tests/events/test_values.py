from datetime import UTC, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from django.core.files.base import ContentFile
from django.db import connection
from django.db.models import F
from django.db.models.functions import Now
from django.utils.translation import gettext_lazy

from django_jobs import On, watch
from django_jobs.models import Job
from django_jobs.serialization.event import OMITTED
from django_jobs.testing import run_jobs
from tests.apps.events import jobs
from tests.apps.events.fields import Point
from tests.apps.events.models import Lead, Plain, Sample, Seat

MOMENT = datetime(2030, 1, 2, 3, 4, 5, 6, tzinfo=UTC)


@pytest.fixture
def sample(log):
    sample = Sample.objects.create(
        price=Decimal("44.00"), n=5, moment=MOMENT, meta={"a": [1], "b": 1}, point=Point(1, 2)
    )
    log.take()
    return sample


@pytest.mark.parametrize("write", [Sample.save, lambda s: Sample.objects.bulk_create([s])])
def test_data_holds_stored_values_and_no_expression(log, write):
    sample = Sample(price=1.5, moment=Now(), span=timedelta(2), flag=1, body=gettext_lazy("lazy"))
    write(sample)
    event, stored = log.one(), Sample.objects.get()
    assert event.pk == sample.pk
    assert (event.data["n"], event.data["double"], event.data["body"]) == (7, 14, "lazy")
    for name in ("price", "moment", "span", "flag"):
        assert repr(event.data[name]) == repr(getattr(stored, name))


def test_expressions_and_generated_fields_change_to_stored_values(log, sample):
    sample.n = F("n") + 1
    sample.save()
    assert log.one().changes == {"n": (5, 6), "double": (10, 12)}


def test_a_handler_may_follow_a_generated_field_alone(log, sample):
    seen = []
    watch(Sample, update=On(seen.append, fields="double", inline=True))
    Sample.objects.update(n=1)
    assert seen[0].changes["double"] == (10, 2)


def test_json_edited_in_place(log, sample):
    sample.meta["a"].append(2)
    sample.save()
    assert log.one().changes == {"meta": ({"a": [1], "b": 1}, {"a": [1, 2], "b": 1})}
    sample.meta["b"] = True
    sample.save()
    assert log.one().changes["meta"][1]["b"] is True


def test_another_spelling_of_the_same_value_is_no_change(log, sample):
    sample.price, sample.n, sample.point = 44.0, "5", Point(1, 2)
    sample.moment = MOMENT.astimezone(ZoneInfo("Asia/Tokyo"))
    sample.meta = {"b": 1, "a": [1]}
    sample.save()
    assert log.take() == []


def test_files_and_custom_types_travel_as_they_are_stored(log, sample, settings, tmp_path):
    settings.MEDIA_ROOT = tmp_path
    sample.file, sample.point = ContentFile(b"x", name="cv.txt"), Point(3, 4)
    sample.save()
    assert log.one().changes == {"file": ("", "cv.txt"), "point": ("1,2", "3,4")}


def test_a_value_that_its_field_cannot_load_can_be_repaired(log, sample):
    Sample.objects.update(point="nonsense")
    Sample.objects.update(point=Point(5, 6))
    assert [e.changes["point"] for e in log.take()] == [("1,2", "nonsense"), ("nonsense", "5,6")]


def test_secret_binary_and_excluded_fields_are_omitted_but_still_fire(log, sample):
    seen = []
    watch(Sample, update=On(seen.append, inline=True, when=lambda e: e.data["password"] == "pw-1"))
    Sample.objects.update(password="pw-1", blob=b"\0", diagnosis="flu-1", public_key="k")
    event = log.one()
    assert event.omitted == ("blob", "password", "diagnosis")
    assert event.data.keys().isdisjoint(event.omitted)
    assert event.data["token_count"] == 0
    hidden = dict.fromkeys(event.omitted, (OMITTED, OMITTED))
    assert event.changes == {"public_key": ("", "k"), **hidden}
    assert not Job.objects.filter(payload__regex="pw-1|flu-1").exists()
    assert (seen[0].changes["password"], seen[0].omitted) == (("", "pw-1"), ())


def test_a_five_megabyte_text_is_omitted(log, sample):
    sample.body, sample.n = "é" * 2_500_000, 6
    sample.save()
    event = log.one()
    assert "body" in event.omitted
    assert (event.changes["body"], event.changes["n"]) == ((OMITTED, OMITTED), (5, 6))


def test_only_as_much_is_omitted_as_must_be(log, settings):
    settings.DJANGO_JOBS = {"MAX_PAYLOAD": 10_000}
    Sample.objects.create(body="x" * 6000, meta=["y" * 5000])
    event = log.one()
    assert (event.omitted[-1], event.data["meta"]) == ("body", ["y" * 5000])


@pytest.mark.only_db("sqlite", "postgresql")
def test_json_too_deep_for_a_job_is_omitted(log):
    deep = []
    for _ in range(99):
        deep = [deep]
    Sample.objects.create(meta=deep, body="x" * 5000)
    assert log.one().omitted[3:] == ("meta",)


def test_a_row_that_cannot_fill_a_key_is_still_written(db, settings):
    settings.DJANGO_JOBS = {"MAX_PAYLOAD": 10_000}
    watch(Sample, create=jobs.by_body)
    Sample.objects.create(body="x" * 20_000)
    assert Job.objects.get(name=jobs.by_body.name).state == "failed"


def test_composite_keys(log, upsert_by):
    seat = Seat.objects.create(row="A", number=1)
    seat.holder = "Ada"
    seat.save()
    seats = [Seat(row="A", number=n, holder="Bo") for n in (1, 2)]
    Seat.objects.bulk_create(seats, update_fields=["holder"], **upsert_by("row", "number"))
    Seat.objects.update(holder="Cy")
    seat.delete()
    assert [(action, pk, changes.get("holder")) for action, pk, changes in log.brief()] == [
        ("create", ("A", 1), None),
        ("update", ("A", 1), ("", "Ada")),
        ("update", ("A", 1), ("Ada", "Bo")),
        ("update", ("A", 1), ("Bo", "Cy")),
        ("delete", ("A", 1), None),
        ("create", ("A", 2), None),
        ("update", ("A", 2), ("Bo", "Cy")),
    ]
    assert Job.objects.about(Seat, ("A", 2)).count() == 2


def test_about_finds_a_records_jobs_also_once_it_is_gone(db):
    lead, _ = Lead.objects.create(), Lead.objects.create()
    pk = lead.pk
    assert Job.objects.about(lead).count() == 1
    lead.delete()
    assert [row.args[0].action for row in Job.objects.about(Lead, pk).order_by("id")] == [
        "create",
        "delete",
    ]


@pytest.mark.django_db(transaction=True)
def test_waiting_events_keep_their_shape_when_a_column_is_dropped():
    watch(Plain, create=jobs.note)
    Plain.objects.create(n=3)
    field = Plain._meta.get_field("n")
    with connection.schema_editor() as editor:
        editor.remove_field(Plain, field)
    try:
        run_jobs()
    finally:
        with connection.schema_editor() as editor:
            editor.add_field(Plain, field)
    assert jobs.received[0].data["n"] == 3
