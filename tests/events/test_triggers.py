"""The database may decline a write, or do something else with the row."""

import pytest
from django.db import NotSupportedError, connection, transaction

from tests.apps.events.models import Cafe, Coupon, Lead, Owner, Page

# MySQL's triggers can only raise.
pytestmark = pytest.mark.only_db("sqlite", "postgresql")


def trigger(moment, model, condition, action=""):
    """Run the SQL in `action`, or else decline the write. The test's rollback drops it."""
    head = f"CREATE TRIGGER meddle {moment} ON {model._meta.db_table} FOR EACH ROW"
    with connection.cursor() as cursor:
        if connection.vendor == "sqlite":
            cursor.execute(f"{head} WHEN {condition} BEGIN {action or 'SELECT RAISE(IGNORE);'} END")
            return
        cursor.execute("SET CONSTRAINTS ALL IMMEDIATE")
        cursor.execute("SET CONSTRAINTS ALL DEFERRED")
        cursor.execute(
            "CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql"
            f" AS $$ BEGIN {action} RETURN NULL; END $$"
        )
        cursor.execute(f"{head} WHEN ({condition}) EXECUTE FUNCTION meddle()")


@pytest.mark.parametrize("model", [Page, Lead], ids=["by filter", "by instances"])
def test_a_row_that_a_trigger_keeps_has_no_delete_event(log, model):
    kept, gone = model.objects.create(), model.objects.create()
    trigger("BEFORE DELETE", model, f"OLD.id = {kept.pk}")
    log.take()
    assert model.objects.all().delete()[0] == 1
    assert log.brief() == [("delete", gone.pk, {})]


def test_a_row_that_stays_still_reports_the_key_that_was_emptied(log):
    owner = Owner.objects.create()
    lead, owner_id = Lead.objects.create(owner=owner, keeper=owner), owner.pk
    trigger("BEFORE DELETE", Lead, "OLD.n = 0")
    log.take()
    owner.delete()
    assert log.brief() == [("update", lead.pk, {"owner_id": (owner_id, None)})]
    Lead.objects.update(keeper=None)


def test_an_insert_that_a_trigger_declines_has_no_event(log):
    trigger("BEFORE INSERT", Coupon, "NEW.n = 1")
    Coupon.objects.create(n=1)
    Coupon.objects.bulk_create([Coupon(code="a", n=1), Coupon(code="b")])
    assert log.brief() == [("create", "b", {})]


def test_a_row_that_cannot_be_found_after_an_update_is_an_error(log):
    Coupon.objects.create()
    trigger("AFTER UPDATE", Coupon, "NEW.code != 'x'", "UPDATE events_coupon SET code = 'x';")
    with pytest.raises(NotSupportedError, match="cannot be found"), transaction.atomic():
        Coupon.objects.update(n=1)
    assert Coupon.objects.get().n == 0


def test_a_row_that_cannot_be_found_after_an_insert_is_an_error(log):
    trigger("AFTER INSERT", Cafe, "NEW.seats = 0", "DELETE FROM events_cafe;")
    with pytest.raises(NotSupportedError, match="cannot be found"), transaction.atomic():
        Cafe.objects.create()
    assert log.take() == []
