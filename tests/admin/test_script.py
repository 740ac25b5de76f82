"""What only a browser shows: refreshing, double clicks, keys, unsaved forms and narrow screens."""

import pytest
from playwright.sync_api import expect

from django_jobs.admin import search
from django_jobs.db import clock
from django_jobs.models import Attempt, Job, PausedQueue, Worker
from django_jobs.store.queues import pause
from django_jobs.testing import run_jobs
from tests.admin.support import (
    ENQUEUE,
    JOBS,
    OVERVIEW,
    PAGES,
    TYPES,
    log_in,
    page_of,
    states,
    stored,
)
from tests.apps.backoffice import jobs
from tests.apps.backoffice.models import Customer
from tests.apps.ops.helpers import make_worker
from tests.support import wait_for

pytestmark = [pytest.mark.once, pytest.mark.urls("tests.admin.support")]


@pytest.fixture
def visit(page, live_server, admin_user):
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    log_in(page, live_server, admin_user)
    yield lambda url: page.goto(live_server.url + url)
    page.close()
    assert errors == []


def refresh_until(page, text):
    wait_for(lambda: page.clock.fast_forward(5000) or page.get_by_text(text).first.is_visible())


def test_a_page_says_that_it_is_on_hold_while_text_is_selected(page, visit):
    make_worker(silent_for=-600)
    page.clock.install()
    visit(OVERVIEW)
    page.get_by_text("Activity").select_text()
    Worker.objects.update(heartbeat_at=clock.after(-60))

    refresh_until(page, "Refreshing is on hold")
    expect(page.get_by_text("Refreshing is on hold")).to_be_in_viewport()
    page.evaluate("getSelection().removeAllRanges()")

    refresh_until(page, "No worker is alive.")
    expect(page.get_by_text("Refreshing is on hold")).to_be_hidden()


def test_a_refresh_keeps_what_is_scrolled(page, visit):
    job = jobs.echo.enqueue([f"line {number}" * 9 for number in range(100)])
    page.clock.install()
    visit(page_of(job))
    value = page.locator(".dj-facts dd").first
    value.evaluate("value => value.scrollTop = 300")
    make_worker(silent_for=-600)

    refresh_until(page, "Waits for a free worker")

    assert value.evaluate("value => value.scrollTop") == 300
    expect(page.get_by_text("No worker is alive.")).to_be_hidden()


def test_the_second_click_of_a_double_click_reaches_no_button(page, visit):
    pause("default")
    page.clock.install()
    visit(OVERVIEW)
    page.clock.pause_at(page.evaluate("Date.now() / 1000 + 1"))
    row = page.locator("#dj-queues tr", has_text="default")
    with page.expect_navigation():
        row.get_by_role("button", name="Resume").click()
    button, posts = row.get_by_role("button", name="Pause"), []
    page.on("request", lambda request: request.method == "POST" and posts.append(request))

    button.click(force=True)
    page.clock.run_for(1000)
    assert not posts and not PausedQueue.objects.exists()

    with page.expect_navigation():
        button.click()
    assert len(posts) == PausedQueue.objects.count() == 1


def test_enter_on_a_checkbox_does_nothing(page, visit):
    (job,) = stored(state="queued")
    visit(f"{JOBS}?state=queued")
    page.evaluate("addEventListener('submit', (event) => (window.sent = event.submitter.value))")

    page.get_by_label(str(job)).check()
    page.keyboard.press("Enter")

    assert not page.evaluate("window.sent")
    page.get_by_role("link", name="Overview").first.click()
    assert states() == ["queued"]


def test_a_search_goes_on_by_itself(page, visit, monkeypatch):
    monkeypatch.setattr(search, "SECONDS", 0)
    monkeypatch.setattr(search, "BLOCK", 10)
    stored(last_error="The needle")
    stored(35)

    visit(f"{JOBS}?q=needle")
    page.get_by_text("The needle").wait_for()
    visit(f"{JOBS}?q=nowhere")
    page.get_by_text("No job matches.").wait_for()


def test_a_record_keeps_an_unsaved_fix_and_follows_its_job_to_the_end(page, visit):
    customer = Customer.objects.create(name="Ada")
    job = jobs.bill.enqueue(customer)
    run_jobs(raise_errors=False)
    page.clock.install()
    visit(f"/admin/backoffice/customer/{customer.pk}/change/")

    page.get_by_label("Vat number").fill("NL1")
    page.get_by_role("button", name="Retry").click()
    expect(page.get_by_text("This record has unsaved changes.")).to_be_in_viewport()
    assert states() == ["failed"]
    with page.expect_navigation():
        page.get_by_role("button", name="Save and continue editing").click()
    with page.expect_navigation():
        page.get_by_role("button", name="Retry").click()
    Job.objects.exclude(pk=job.pk).delete()
    run_jobs()

    refresh_until(page, "Done")


def test_every_page_fits_long_names_and_errors(page, visit):
    name, now = "q" * 64, clock.now()
    (job,) = stored(name="n" * 200, queue_name=name, cause="c" * 255, last_error="x" * 1000)
    Attempt.objects.create(
        job=job, number=1, started_at=now, finished_at=now, error="x" * 1000, traceback="x" * 20_000
    )
    make_worker("w" * 100, queues=name)
    pause(name)
    overflow = "box => box.map(each => each.scrollWidth - each.clientWidth)"

    for url in (*PAGES, page_of(job), f"{TYPES}?name={job.name}", ENQUEUE):
        visit(url)
        for width in (360, 800, 1024):
            page.set_viewport_size({"width": width, "height": 700})
            assert max(page.locator("html, .dj-card").evaluate_all(overflow)) <= 1, (url, width)
