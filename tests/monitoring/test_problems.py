from functools import partial

import pytest

from django_jobs import chain, enqueue_many, monitoring
from django_jobs.db import clock
from django_jobs.engine import liveness
from django_jobs.models import Job, Schedule, Worker
from django_jobs.monitoring import counting, diagnosis
from django_jobs.scheduler import controls
from django_jobs.scheduler.maintenance import MaintenanceService
from django_jobs.store.queues import pause
from django_jobs.testing import run_jobs
from tests.admin.conftest import nightly  # noqa: F401
from tests.admin.support import OVERVIEW
from tests.apps.backoffice import jobs
from tests.apps.ops.helpers import jobs as command
from tests.apps.ops.helpers import make, make_worker
from tests.monitoring.test_metrics import parse


@pytest.fixture(autouse=True)
def healthy(db):
    MaintenanceService().run_round()
    make_worker()


def age(seconds):
    Job.objects.update(run_after=clock.after(-seconds), enqueued_at=clock.after(-seconds))


def a_paused_queue():
    make(age=360)
    pause("default")


def a_job_that_keeps_failing():
    enqueue_many([jobs.flaky.prepare()] * 3)
    run_jobs(raise_errors=False)


def a_restart():
    liveness.request_restart()


def a_stuck_worker():
    make_worker("other:2")
    Worker.objects.filter(name="other:2").update(state="stuck", state_reason="No child loads.")


def a_backlog_behind_a_limit():
    enqueue_many([jobs.limited.prepare()] * 300)
    age(7200)


def a_backlog_behind_a_key():
    enqueue_many([jobs.in_turn.prepare("k")] * 2)
    age(600)


def a_tripped_breaker():
    jobs.guarded.enqueue()
    run_jobs(raise_errors=False)


def a_paused_stored_schedule():
    Schedule.objects.set("report:1", jobs.echo.prepare(), daily_at="02:00").pause()


def a_job_that_nobody_queues():
    jobs.echo.using(run_after=60).enqueue()
    age(600)
    Job.objects.update(wake_at=clock.after(-600))


def jobs_that_expire():
    enqueue_many([jobs.perishable.prepare()] * 3)
    age(120)
    run_jobs(raise_errors=False)


def a_failed_job():
    make("failed")


def test_all_is_well_only_without_problems(admin_client):
    make(), make("done"), make("scheduled")
    assert "All is well." in admin_client.get(OVERVIEW).text
    assert command("status").startswith("No problems.")


@pytest.mark.parametrize(
    ("cause", "kind", "words"),
    [
        (a_paused_queue, "paused_queue", "1 job has waited 6 min."),
        (a_job_that_keeps_failing, "failing_job", "3 jobs wait for a retry."),
        (a_restart, "draining_worker", "is restarting."),
        (a_stuck_worker, "stuck_worker", "No child loads."),
        (a_backlog_behind_a_limit, "limit_wait", "300 jobs wait, the oldest for 2 h."),
        (a_backlog_behind_a_key, "key_wait", "has waited 10 min for its key"),
        (a_tripped_breaker, "tripped_breaker", "has tripped."),
        (a_paused_stored_schedule, "paused_schedule", "report:1"),
        (a_job_that_nobody_queues, "overdue_job", "fell due 10 min ago"),
        (jobs_that_expire, "expiring_job", "expire before they start."),
        (a_failed_job, "failed_jobs", "1 job has failed for good."),
    ],
)
def test_a_problem_shows_everywhere_and_links_to_a_page(admin_client, cause, kind, words):
    cause()

    page = admin_client.get(OVERVIEW).text

    assert "All is well." not in page
    link = page.partition(words)[2].partition('<a href="')[2].partition('"')[0]
    assert admin_client.get(link.replace("&amp;", "&")).status_code == 200
    assert words in command("status")
    assert parse(command("metrics"))["problems", kind] == 1


def test_a_paused_schedule_is_a_problem(nightly):  # noqa: F811
    controls.pause("nightly")
    assert [(p.kind, p.subject) for p in monitoring.problems()] == [("paused_schedule", "nightly")]


def test_workers_that_take_no_jobs_are_a_problem():
    Worker.objects.update(state="draining")
    assert [p.kind for p in monitoring.problems()] == ["no_working_worker", "draining_worker"]


def test_a_few_retries_among_many_successes_are_no_problem():
    enqueue_many([jobs.echo.prepare()] * 5)
    run_jobs()
    Job.objects.filter(pk=Job.objects.first().pk).update(
        state="scheduled", wake_at=clock.after(60), last_error="Once."
    )
    assert monitoring.problems() == []


def test_a_deliberate_wait_is_mailed_only_after_an_hour():
    a_paused_queue(), a_failed_job()
    assert diagnosis.to_mail() == []
    age(4000)
    assert [problem.kind for problem in diagnosis.to_mail()] == ["paused_queue"]


def test_jobs_behind_a_limit_a_key_or_a_retry_count_in_their_queue():
    a_job_that_keeps_failing(), a_backlog_behind_a_key(), a_backlog_behind_a_limit()
    Job.objects.filter(state="scheduled").update(started_at=clock.after(-100))

    (queue,) = monitoring.queues(names=["default"])

    assert (queue.depth, queue.blocked, queue.retrying) == (0, 302, 3)
    assert 100 <= queue.retry_wait < 7200 <= queue.key_wait <= queue.longest_wait


def waiting_chains(count):
    for _ in range(count):
        chain(jobs.echo.using(run_after=86400).prepare(), jobs.limited.prepare()).enqueue()


def test_a_link_that_waits_for_its_chain_is_not_held_up_by_its_limit():
    waiting_chains(1)
    Job.objects.filter(state="blocked").update(run_after=clock.after(-7200))
    assert monitoring.problems() == []


def test_waiting_chains_hide_no_wait_for_a_key(monkeypatch):
    monkeypatch.setattr(counting, "_FRONT", 2)
    waiting_chains(3)
    a_backlog_behind_a_key()
    assert [problem.kind for problem in monitoring.problems()] == ["key_wait"]


def test_a_slow_limit_that_is_not_among_the_busiest_is_a_problem(monkeypatch):
    monkeypatch.setattr(diagnosis, "limits", partial(diagnosis.limits, 1))
    jobs.limited.enqueue()
    age(600)
    enqueue_many([jobs.guarded.prepare()] * 2)
    assert [(p.kind, p.subject) for p in monitoring.problems()] == [("limit_wait", "default")]


def test_jobs_that_were_cancelled_by_hand_are_no_problem():
    jobs.perishable.enqueue().cancel()
    assert monitoring.problems() == []
