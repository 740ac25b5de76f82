from django_jobs.models import Schedule
from django_jobs.scheduler import controls
from django_jobs.testing import run_jobs
from tests.admin.support import SCHEDULES
from tests.apps.backoffice import jobs
from tests.apps.backoffice.models import Customer


def test_a_runs_error_is_for_those_who_may_view_its_record(staff):
    call = jobs.bill.prepare(Customer.objects.create(name="Lovelace"))
    Schedule.objects.set("bill", call, daily_at="02:00")
    controls.run_now("bill")
    run_jobs(raise_errors=False)

    assert "Lovelace has no VAT" in staff("view_schedule", "view_customer").get(SCHEDULES).text
    client = staff("view_schedule", "delete_schedule")
    for page in ("", "bill/change/", "bill/delete/"):
        assert "Lovelace" not in client.get(SCHEDULES + page).text
