import pytest
from playwright.sync_api import expect

from django_jobs.models import Job
from tests.admin.support import JOBS, OVERVIEW, states
from tests.apps.backoffice import jobs
from tests.apps.backoffice.models import Customer
from tests.support import wait_for


@pytest.mark.once
@pytest.mark.urls("tests.admin.support")
def test_from_a_failure_to_retrying_its_group(settings, live_server, admin_user, worker, page):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "tests.admin.support.strict_policy"]
    complaints = []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.clock.install()
    page.goto(live_server.url + OVERVIEW)
    page.get_by_label("Username").fill("admin")
    page.get_by_label("Password").fill("password")
    page.get_by_role("button", name="Log in").click()
    page.get_by_text("No worker is alive.").wait_for()

    for name in ("Ada", "Bob", "Cy"):
        jobs.bill.enqueue(Customer.objects.create(name=name))
    other = jobs.refuse.enqueue("Something else")
    worker("--processes=1")
    wait_for(lambda: states() == ["failed"] * 4)

    def has_refreshed():
        page.clock.fast_forward(5000)
        return page.get_by_text("4 jobs have failed for good.").is_visible()

    wait_for(has_refreshed)
    expect(page.get_by_text("No worker is alive.")).to_be_hidden()
    page.get_by_role("link", name="See why, and retry").click()
    page.get_by_text("Cy has no VAT number").wait_for()
    page.get_by_role("link", name=f"Customer {Customer.objects.last().pk}").click()
    page.get_by_label("Vat number").fill("NL1")
    page.get_by_role("button", name="Save", exact=True).click()
    page.get_by_text("was changed successfully").wait_for()
    Customer.objects.update(vat_number="NL1")
    page.get_by_role("link", name="Failures").click()
    page.get_by_role("button", name="Retry all 3").click()
    page.get_by_text("Retried 3 jobs.").wait_for()
    wait_for(lambda: states()[:4] == ["done", "done", "done", "failed"])

    page.goto(f"{live_server.url}{JOBS}?state=failed")
    expect(page.get_by_role("button", name="Delete")).to_be_disabled()
    page.get_by_label("Everything that matches").check()
    page.get_by_role("button", name="Delete").click()
    page.get_by_role("button", name="sure").click()
    page.get_by_text("Deleted 1 job.").wait_for()
    assert not Job.objects.filter(pk=other.pk).exists()

    assert complaints == []
