import pytest
from django.db import NotSupportedError, models, transaction
from django.test.utils import isolate_apps

from django_jobs import Events, watch
from django_jobs.events.handlers import sharing_rows_with
from django_jobs.models import Job
from tests.apps.events import jobs
from tests.apps.events.models import Legacy, Plain, Visit, Voucher


@pytest.mark.parametrize(
    "write",
    [
        Voucher.objects.create,
        lambda: Voucher().save(),
        lambda: Voucher.objects.bulk_create([Voucher()]),
    ],
    ids=["create", "save", "bulk_create"],
)
def test_a_key_that_its_field_makes_up_while_saving(log, write):
    write()
    assert log.brief() == [("create", Voucher.objects.get().pk, {})]


def test_tokens_encrypted_fields_and_references_to_secrets_stay_out_of_the_job(log):
    voucher = Voucher.objects.create(secret="sesame")
    log.take()
    visit = Visit.objects.create(voucher=voucher, passport="X1234567")
    assert log.one().omitted == ("voucher_id", "reset_token", "passport")
    stored = Job.objects.about(visit).get().payload
    assert not any(text in stored for text in ("sesame", "X1234567", str(visit.reset_token)))


def test_order_with_respect_to(log):
    voucher = Voucher.objects.create(secret="sesame")
    log.take()
    a, b = (Visit.objects.create(voucher=voucher).pk for _ in range(2))
    assert [event.data["_order"] for event in log.take()] == [0, 1]
    voucher.set_visit_order([b, a])
    assert log.brief() == [("update", a, {"_order": (0, 1)}), ("update", b, {"_order": (1, 0)})]


@pytest.mark.parametrize(
    "write",
    [lambda rows: rows.update(name="c"), lambda rows: rows.delete()],
    ids=["update", "delete"],
)
def test_rows_that_share_a_primary_key_are_not_written_as_one(log, write):
    Plain.objects.bulk_create([Plain(n=1, name="a"), Plain(n=1, name="b")])
    with pytest.raises(NotSupportedError, match="share a primary key"), transaction.atomic():
        write(Legacy.objects.filter(name="a"))
    assert sorted(Plain.objects.values_list("name", flat=True)) == ["a", "b"]


@pytest.mark.once
@isolate_apps("tests.apps.events")
def test_watch_finds_a_model_whose_app_label_has_capitals():
    class SalesLead(models.Model):
        class Meta:
            app_label = "MyShop"

    watch("MyShop.SalesLead", create=jobs.note)
    assert [handler.action for handler in sharing_rows_with(SalesLead)] == ["create"]


@pytest.mark.once
@isolate_apps("tests.apps.events")
def test_a_foreign_key_that_points_nowhere_is_left_to_djangos_checks():
    class Stray(models.Model):
        target = models.ForeignKey("nowhere.Thing", models.CASCADE)
        events = Events(create=jobs.note)

        class Meta:
            app_label = "events"

    assert [handler.omitted for handler in sharing_rows_with(Stray)] == [()]
