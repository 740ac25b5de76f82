import threading

import pytest
from django.core.management import call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_jobs.alerts import AlertService, channels, send_last, send_now, service
from django_jobs.db import clock
from django_jobs.models import Alert, Job, Lease, Schedule
from django_jobs.monitoring.diagnosis import Problem
from django_jobs.scheduler import declarations
from django_jobs.store.queues import pause
from tests.apps.ops.helpers import doomed, make
from tests.apps.ops.jobs import succeed
from tests.support import manage, wait_for

pytestmark = pytest.mark.django_db


@pytest.fixture
def no_schedules(monkeypatch):
    monkeypatch.setattr("django_jobs.monitoring.diagnosis.with_problems", list)


def look():
    service.look_for_problems()
    send_now()


def test_a_long_wait_is_mailed_once_per_episode(no_schedules, mailoutbox, signalled):
    make(age=200), make(queue="paused", age=900)
    pause("paused")
    look()
    assert not mailoutbox

    row = make(age=600)
    look(), look()
    assert [mail.subject for mail in mailoutbox] == [
        '[Django] A job has waited 10 min in the queue "default", which holds 2.'
    ]

    row.cancel(), look()
    row = make(age=600)
    look()
    assert len(mailoutbox) == 1

    row.cancel(), look()
    Lease.objects.update(until=clock.now())
    make(age=600), look()
    assert len(mailoutbox) == 2 and not signalled


def test_a_late_schedule_is_mailed_once(transactional_db, monkeypatch, mailoutbox):
    monkeypatch.setattr(declarations, "declared", {})
    declarations.schedule("rates", succeed, every=60)
    call_command("runscheduler", "--once", verbosity=0)
    assert not mailoutbox

    Schedule.objects.filter(name="rates").update(next_run_at=clock.after(-180))
    look(), look()
    assert [mail.subject for mail in mailoutbox] == ['[Django] The schedule "rates" is 3 min late.']


@pytest.mark.once
def test_a_burst_reports_a_queue_that_nobody_drains(transactional_db, smtp_server):
    make(queue="forgotten", age=600), make(age=600)
    manage(
        "runworker", "--burst", "--processes=1", "--queue=default", settings=smtp_server.settings
    )
    (mail,) = smtp_server.messages
    assert '"forgotten"' in mail["Subject"] and '"default"' not in mail.get_content()


def test_an_alert_without_a_job_is_mailed_and_not_signalled(mailoutbox, signalled):
    text = "The breaker of crm has tripped.\nReset it."
    Alert.objects.create(name="crm", cause="breaker", error=text, created_at=clock.now())
    send_now()
    assert mailoutbox[0].subject == "[Django] The breaker of crm has tripped." and not signalled


def test_workers_that_notice_together_store_one_alert(transactional_db, no_schedules):
    make(age=600)
    for thread in [service._start(service.look_for_problems) for _ in range(4)]:
        thread.join()
    assert Alert.objects.count() == 1


def test_an_idle_loop_writes_nothing_and_reads_jobs_only_when_it_looks(no_schedules):
    alerter = AlertService()
    with CaptureQueriesContext(connection) as queries:
        for _ in range(5):
            alerter.step()
        assert not any(Job._meta.db_table in query["sql"] for query in queries)
        service.look_for_problems()
    assert all("SELECT" in query["sql"] for query in queries)


@pytest.mark.once
def test_a_backend_that_hangs_is_passed_over(transactional_db, monkeypatch):
    calls, release = [], threading.Event()

    def send(message):
        calls.append(message)
        if len(calls) == 1:
            release.wait()

    monkeypatch.setattr(channels, "_send", send)
    monkeypatch.setattr(channels, "LEASE_FOR", 0.3)
    monkeypatch.setattr(service, "LEASE_FOR", 0.3)
    doomed().enqueue()
    alerter = AlertService()
    wait_for(lambda: alerter.step() and Alert.objects.exclude(sent_at=None).exists())
    release.set()
    send_last(alerter, look=False)
    assert len(calls) >= 2


def test_a_problem_with_a_very_long_subject_is_mailed(monkeypatch, mailoutbox):
    problem = Problem("limit_wait", "site:" + "x" * 300, "A job has waited for its limit.", "")
    monkeypatch.setattr("django_jobs.monitoring.diagnosis.to_mail", lambda: [problem])
    look()
    assert [mail.subject for mail in mailoutbox] == ["[Django] A job has waited for its limit."]
    assert len(Alert.objects.get().name) <= 255
