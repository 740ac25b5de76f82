import html
import re

import pytest

from tests.admin.support import listed, page_of
from tests.apps.backoffice.jobs import echo
from tests.apps.backoffice.models import Customer
from tests.apps.keys.jobs import Tenant

pytestmark = pytest.mark.once


@pytest.fixture
def rows():
    customer, rows = Customer.objects.create(), {}
    for name in ("acme & sons", "bolt"):
        with Tenant().restore(name):
            rows[name] = echo.enqueue(customer)
    return rows


def test_a_jobs_page_shows_its_tenant_and_links_to_that_tenants_jobs(rows, admin_client):
    page = admin_client.get(page_of(rows["acme & sons"])).text
    assert "acme &amp; sons" in page
    link = html.unescape(re.search(r'href="([^"]*tenant=[^"]*)"', page)[1])
    assert [row.job for row in admin_client.get(link).context["rows"]] == [rows["acme & sons"]]


def test_searching_for_a_tenant_finds_its_jobs(rows, admin_client):
    assert listed(admin_client, q="bolt") == [rows["bolt"].pk]


def test_a_records_page_lists_only_the_active_tenants_jobs(rows, admin_client):
    with Tenant().restore("bolt"):
        page = admin_client.get(f"/admin/backoffice/customer/{Customer.objects.get().pk}/change/")
    assert [page_of(row) in page.text for row in rows.values()] == [False, True]
