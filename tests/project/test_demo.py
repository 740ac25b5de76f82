"""The example shop, started as `make demo` starts it and used through a browser."""

import signal
import socket
import sys

import pytest

from tests.project.pages import user_environment
from tests.support import ROOT, Process, free_port, wait_for
from tests.support.processes import is_listening, is_running, run

pytestmark = pytest.mark.once

EXAMPLE = ROOT / "example_project"


@pytest.fixture
def env(tmp_path):
    return user_environment(SHOP_DATA_DIR=str(tmp_path))


@pytest.fixture
def demo(env):
    port = free_port()
    with Process([sys.executable, EXAMPLE / "demo.py", "--port", port], env=env) as process:
        process.port = port
        process.url = f"http://127.0.0.1:{port}"
        process.wait_for_output(process.url, timeout=90)
        yield process


def wait_on_page(page, url, text):
    def reloaded():
        page.goto(url)
        return text in page.inner_text("main")

    wait_for(reloaded, timeout=60, message=f"No {text!r} on {url}")


def test_a_lead_is_confirmed_and_a_failed_job_is_reported_fixed_and_retried(demo, page):
    outbox = f"{demo.url}/outbox/"
    page.goto(demo.url)
    page.get_by_label("Name").fill("Dora")
    page.get_by_label("Email").fill("dora@example.com")
    page.get_by_label("Company").fill("<b>Dora's</b>")
    page.get_by_role("button", name="Ask for samples").click()
    page.get_by_text("A worker is sending your confirmation").wait_for()
    page.get_by_role("button", name="Order Red Earth").click()
    page.get_by_text("Order 4 is placed").wait_for()
    wait_on_page(page, outbox, "We will send samples to <b>Dora's</b>")

    wait_on_page(page, outbox, "Harbour Hotel has no VAT number")
    page.get_by_role("link", name="/admin/django_jobs/job/").click()
    page.get_by_label("Username").fill("admin")
    page.get_by_label("Password").fill("admin")
    page.get_by_role("button", name="Log in").click()
    page.wait_for_url(f"{demo.url}/admin/django_jobs/job/**")
    failed_job = page.url

    page.goto(f"{demo.url}/admin/shop/lead/2/change/")
    assert "open_account" in page.inner_text("#content")
    page.get_by_label("VAT number").fill("NL000000003B01")
    page.get_by_role("button", name="Save", exact=True).click()
    page.get_by_text("was changed successfully").wait_for()
    page.goto(failed_job)
    with page.expect_navigation():
        page.get_by_role("button", name="Retry").click()
    wait_on_page(page, failed_job, "Account opened for Harbour Hotel")

    wait_on_page(page, outbox, "Your receipt INV-00004")
    wait_on_page(page, outbox, "Products published: 6")
    wait_on_page(page, f"{demo.url}/?q=COCOA", "Night Shift")
    wait_on_page(page, f"{demo.url}/admin/django_jobs/schedule/", "report-nightly")
    with page.expect_navigation():
        page.locator("tr", has_text="report-nightly").get_by_role("button", name="Run now").click()
    wait_on_page(page, outbox, "4 orders, €51.50")

    page.goto(f"{demo.url}/admin/shop/order/4/change/")
    page.get_by_label("Status").select_option("Shipped")
    page.get_by_role("button", name="Save and continue editing").click()
    page.get_by_text("was changed successfully").wait_for()
    page.get_by_role("link", name="follow_order").click()
    page.wait_for_url(f"{demo.url}/admin/django_jobs/job/**")
    page.get_by_role("button", name="Skip the sleep").click()
    page.get_by_text("Skipped the sleep.").wait_for()
    wait_on_page(page, outbox, "How was order 4?")

    processes = demo.children(recursive=True)
    demo.signal(signal.SIGINT, group=True)
    assert demo.wait() == 0
    wait_for(lambda: not any(map(is_running, processes)))
    assert not is_listening(demo.port)
    assert "KeyboardInterrupt" not in demo.output


def test_a_busy_port_is_named_with_the_way_out(env):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        result = run([sys.executable, EXAMPLE / "demo.py", "--port", port], env=env, check=False)

    assert result.returncode == 1
    assert f"Cannot use port {port}" in result.stderr
    assert "make demo PORT=" in result.stderr


def test_the_shop_passes_its_checks_and_its_migrations_are_current(env):
    result = run([sys.executable, EXAMPLE / "manage.py", "makemigrations", "--check"], env=env)

    assert (result.stdout, result.stderr) == ("No changes detected\n", "")
