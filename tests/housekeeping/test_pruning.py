import threading
from datetime import timedelta

import pytest
from django.contrib.sessions.models import Session
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from django_jobs import batch, chain
from django_jobs.db import clock
from django_jobs.db.connection import dedicate
from django_jobs.housekeeping import ended as walk
from django_jobs.housekeeping import pruning, tasks
from django_jobs.models import Attempt, Batch, Job, Schedule, Statistic, Step, Worker
from django_jobs.scheduler import controls, status
from django_jobs.scheduler.maintenance import MaintenanceService
from django_jobs.testing import run_jobs
from tests.apps.scheduled.jobs import broken, report
from tests.housekeeping.ages import DAY, ended
from tests.scheduler.conftest import time  # noqa: F401

pytestmark = pytest.mark.usefixtures("time")


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(pruning, "WINDOW", 10)
    monkeypatch.setattr(pruning, "FEW", 10)
    monkeypatch.setattr(pruning, "CHUNK_ROWS", 7)


@pytest.fixture
def later(request):
    def prune_after(**span):
        request.getfixturevalue("time").pass_(**span)
        assert not tasks.prune()
        return sorted(Job.objects.values_list("state", flat=True))

    return prune_after


def test_old_jobs_go_with_their_history_and_failed_ones_stay(later):
    for state in ("done", "cancelled", "failed"):
        ended(state=state)
    ended(ago=6 * DAY)
    report.enqueue()
    now = clock.now()
    for job in Job.objects.all():
        Attempt.objects.create(job=job, number=1, started_at=now, finished_at=now)
        Step.objects.create(job=job, finished_at=now)
    assert later() == ["done", "failed", "queued"]
    assert Attempt.objects.count() == Step.objects.count() == 3
    assert later(days=500) == ["failed", "queued"]
    assert not Statistic.objects.exists()


@pytest.mark.parametrize("apart", [0, 0.001])
def test_windows_miss_nothing(later, small, apart):
    ended(55, apart=apart)
    ended(25, apart=apart, state="failed")
    ended(5, apart=apart, state="cancelled")
    assert later() == ["failed"] * 25


def test_a_chain_goes_whole_and_only_once_nothing_in_it_is_failed_or_unfinished(later):
    slow = report.using(run_after=timedelta(days=10))
    chain(report.prepare(), slow.prepare()).enqueue()
    chain(report.prepare(), broken.prepare(), report.prepare()).enqueue()
    chain(report.prepare(), report.prepare()).enqueue()
    run_jobs(raise_errors=False)
    assert later(days=11) == ["cancelled", "done", "done", "failed", "scheduled"]
    run_jobs()
    Job.objects.filter(state="failed").delete()
    assert later(days=1) == ["done", "done"]
    assert later(days=7) == []


def test_a_batch_goes_whole_and_only_once_nothing_in_it_is_failed_or_unfinished(later, small):
    slow = report.using(run_after=timedelta(days=10))
    batch([], name="empty").enqueue()
    batch([chain(report.prepare(), report.prepare())] * 9, then=report.prepare()).enqueue()
    batch([report.prepare(), broken.prepare()], name="failed", allow_failures=True).enqueue()
    batch([report.prepare(), slow.prepare()], name="member").enqueue()
    batch([report.prepare()], name="callback", then=slow.prepare()).enqueue()
    run_jobs(raise_errors=False)
    assert later(days=11) == [*["done"] * 3, "failed", *["scheduled"] * 2]
    assert set(Batch.objects.values_list("name", flat=True)) == {"failed", "member", "callback"}
    run_jobs()
    Job.objects.filter(state="failed").delete()
    assert later(days=1) == ["done"] * 4
    assert later(days=7) == []
    assert not Batch.objects.exists()


def test_old_jobs_that_must_stay_are_not_read_on_every_run(later, small):
    ended(200, apart=1, state="failed")
    later()
    ended(5, ago=7 * DAY - 30)
    with CaptureQueriesContext(connection) as queries:
        assert later(minutes=1) == ["failed"] * 200
    assert len(queries) < 25
    Job.objects.update(state="cancelled")
    assert later(hours=1) == []


def test_a_long_prune_takes_turns_and_goes_on_at_once(small, monkeypatch):
    ended(35, apart=1)
    controls.run_now("housekeeping.statistics")
    monkeypatch.setattr(walk, "TURN", 0)
    service, left = MaintenanceService(), []
    for name in service.tasks.keys() - {"housekeeping.prune"}:
        controls.pause(name)
    monkeypatch.setattr(tasks.rollup, "roll_up", lambda: False)
    while service.step() <= 0:
        left.append(Job.objects.count())
    assert left == [25, 15, 5, 0]


@pytest.mark.only_db("postgresql", "mariadb", "mysql")
def test_a_job_that_is_being_retried_is_not_pruned(transactional_db, later):
    ended(2, state="cancelled")
    retried, pruned = threading.Event(), threading.Event()

    def retry():
        with transaction.atomic():
            Job.objects.first().retry()
            retried.set()
            pruned.wait(30)
        connection.close()

    (thread := threading.Thread(target=retry)).start()
    retried.wait(30)
    later()
    pruned.set()
    thread.join()
    assert later() == ["queued"]


@pytest.mark.only_db("postgresql", "mariadb", "mysql")
def test_a_task_that_meets_a_lock_stays_due_and_has_not_failed(transactional_db):
    ended()
    service = MaintenanceService()
    with transaction.atomic():
        Job.objects.select_for_update().get()
        thread = threading.Thread(target=step_once, args=[service])
        thread.start()
        thread.join()
    assert not status.with_problems()
    assert Job.objects.exists()
    service.step()
    assert not Job.objects.exists()


def step_once(service):
    dedicate()
    service.step()
    connection.close()


def test_dead_workers_are_forgotten_once_they_hold_no_job():
    for name, ago in (("live", 0), ("just died", 60), ("dead", DAY), ("holding", DAY)):
        at = clock.after(-ago)
        last = Worker.objects.create(name=name, started_at=at, heartbeat_at=at)
    report.enqueue()
    Job.objects.update(state="running", worker=last)
    MaintenanceService().run_round()
    assert set(Worker.objects.values_list("name", flat=True)) == {"live", "just died", "holding"}


@pytest.mark.parametrize(("engine", "left"), [("db", 1), ("cached_db", 1), ("signed_cookies", 2)])
def test_expired_sessions_are_cleared(settings, engine, left):
    settings.SESSION_ENGINE = f"django.contrib.sessions.backends.{engine}"
    for key, year in (("old", 2001), ("new", 2201)):
        Session.objects.create(pk=key, expire_date=clock.now().replace(year=year))
    MaintenanceService().run_round()
    assert Session.objects.count() == left and Session.objects.filter(pk="new").exists()
    assert status.of("housekeeping.sessions").outcome == "done"


@pytest.mark.only_db("postgresql")
@pytest.mark.django_db(databases="__all__", transaction=True)
def test_sessions_in_another_database_are_cleared_after_its_connection_has_dropped(settings):
    settings.DATABASE_ROUTERS = ["tests.support.routers.QueueOnOther"]
    Session.objects.create(pk="old", expire_date=clock.now().replace(year=2001))
    connection.connection.close()
    controls.run_now("housekeeping.sessions")
    assert status.of("housekeeping.sessions").outcome == "done"
    assert not Session.objects.exists()


def test_there_is_no_session_task_without_the_app(settings, monkeypatch):
    monkeypatch.setattr("django_jobs.scheduler.maintenance._registered", {})
    settings.INSTALLED_APPS = ["django_jobs"]
    tasks.register()
    assert "housekeeping.prune" in MaintenanceService().tasks
    assert "housekeeping.sessions" not in MaintenanceService().tasks


def test_a_failing_task_shows_and_stops_no_other(settings, caplog):
    settings.SESSION_ENGINE = "no.such.engine"
    ended()
    MaintenanceService().step()
    [failed] = status.with_problems()
    assert failed.name == "housekeeping.sessions" and "ModuleNotFoundError" in failed.problem
    assert "housekeeping.sessions failed" in caplog.text
    assert not Job.objects.exists()


def test_idle_housekeeping_is_rare_however_many_workers_there_are(request):
    ended(ago=60)
    services = [MaintenanceService() for _ in range(3)]
    services[0].run_round()
    with CaptureQueriesContext(connection) as queries:
        for _ in range(6):
            request.getfixturevalue("time").pass_(seconds=10)
            for service in services:
                service.step()
    of_jobs = [query for query in queries if "django_jobs_job" in query["sql"]]
    # One look for old jobs, and one for ungrouped failures, which is two without a partial index.
    assert len(of_jobs) == (2 if connection.features.supports_partial_indexes else 3)
    assert not Schedule.objects.filter(next_run_at__lte=clock.now()).exists()
