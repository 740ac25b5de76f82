"""The pages together with real workers, a mail server and each driver."""

import re

import pytest

from django_jobs.housekeeping import statistics
from django_jobs.models import Job
from tests.admin.support import JOBS, OVERVIEW, PAGES, states
from tests.apps.backoffice import jobs
from tests.apps.backoffice.models import Customer
from tests.drivers.conftest import _sqs_client, redis, sqs  # noqa: F401
from tests.support import wait_for

pytestmark = pytest.mark.once


def test_an_alert_leads_to_its_job_and_a_retry(settings, admin_client, worker, smtp_server):
    settings.DJANGO_JOBS = {"SITE_URL": "http://testserver"}
    job = jobs.bill.enqueue(Customer.objects.create(name="Ada"))
    worker("--processes=1", "--no-scheduler", settings=smtp_server.settings)
    mail = wait_for(lambda: smtp_server.messages, timeout=60)[0].get_content()

    for line in re.findall(r"^(?:Job|Record|Error): .*?(?= http|\r?$)", mail, re.MULTILINE):
        assert [row.job for row in admin_client.get(JOBS, {"q": line}).context["rows"]] == [job]
    page = admin_client.get(re.search(r"Admin: +(\S+)", mail)[1]).text
    assert "Ada has no VAT number" in page
    Customer.objects.update(vat_number="NL1")
    target = re.search(r'value="retry" formaction="(.*?)"', page)[1]
    admin_client.post(target, {"action": "retry", "id": job.pk})

    wait_for(lambda: states()[0] == "done")


@pytest.mark.parametrize("driver", ["redis", "sqs"])
def test_the_buttons_reach_a_worker_on_each_driver(request, admin_client, worker, driver):
    server = request.getfixturevalue(driver)
    if driver == "sqs":
        server.create()
    failing = jobs.bill.enqueue(Customer.objects.create(name="Ada"))
    later = jobs.echo.using(run_after=3600).enqueue()
    worker("--processes=1", "--no-scheduler")
    wait_for(lambda: states() == ["failed", "scheduled"], timeout=60)
    assert "1 job has failed for good." in admin_client.get(OVERVIEW).text
    Customer.objects.update(vat_number="NL1")

    admin_client.post(OVERVIEW, {"action": "pause", "queue": "default"})
    admin_client.post(JOBS, {"action": "retry", "id": failing.pk})
    admin_client.post(JOBS, {"action": "run_now", "id": later.pk})
    assert "Its queue is paused" in admin_client.get(JOBS).text
    admin_client.post(OVERVIEW, {"action": "resume", "queue": "default"})

    wait_for(lambda: set(states()) == {"done"}, timeout=60)
    wait_for(lambda: statistics.totals("hour").done == Job.objects.count())
    assert {admin_client.get(url).status_code for url in PAGES} == {200}
