from datetime import UTC, datetime, timedelta

import pytest
from django.db import DatabaseError

from django_jobs import schedule
from django_jobs.models import Job, Schedule
from django_jobs.scheduler import controls, declarations, status, storage
from django_jobs.scheduler.service import Scheduler
from django_jobs.testing import run_jobs
from tests.apps.scheduled.jobs import broken, report
from tests.scheduler.conftest import NOON, due_times

HOUR = timedelta(hours=1)


def start(**options):
    """A scheduler whose code has one schedule, and which has had its first look."""
    declarations.declared.clear()
    schedule("report", **{"job": report} | options)
    scheduler = Scheduler()
    scheduler.step()
    return scheduler


def test_a_new_schedule_waits_and_then_runs_once_with_its_arguments(time):
    scheduler = start(job=report.using(queue_name="slow").prepare("weekly"), cron="0 * * * *")
    time.pass_(minutes=59, seconds=59.75)
    assert scheduler.step() == pytest.approx(0.25)
    assert not Job.objects.exists()
    time.pass_(seconds=0.25)
    for each in (scheduler, Scheduler(), scheduler):
        each.step()
    run_jobs()
    job = Job.objects.get()
    assert (job.queue_name, job.result) == ("slow", ["weekly", NOON + HOUR])


@pytest.mark.parametrize("use_tz", [True, False])
def test_the_zone_is_the_projects_and_a_repeated_hour_runs_once(time, settings, use_tz):
    settings.TIME_ZONE, settings.USE_TZ = "Europe/Amsterdam", use_tz
    time.now = midnight = datetime(2027, 10, 31, tzinfo=UTC)
    schedule("daily", report, daily_at="02:30", overlap=True)
    schedule("hourly", report.using(queue_name="hourly"), cron="30 * * * *", overlap=True)
    for _ in range(13):
        Scheduler().step()
        time.pass_(minutes=15)
    assert due_times(queue_name="default") == [midnight + HOUR / 2]
    assert due_times(queue_name="hourly") == [midnight + HOUR * n for n in (0.5, 1.5, 2.5)]


@pytest.mark.parametrize(
    ("catch_up", "minutes", "hours"),
    [
        ("once", 60.33, [1]),
        ("once", 24.5 * 60, [24]),
        ("skip", 60.33, [1]),
        ("skip", 62, []),
        ("skip", 120.5, []),
        ("skip", 120, [2]),
        (" ALL", 210, [1, 2, 3]),
    ],
)
def test_after_downtime(time, catch_up, minutes, hours):
    start(every=HOUR, catch_up=catch_up)
    time.pass_(minutes=minutes)
    while Scheduler().run_round():
        assert Job.objects.filter(state="queued").count() == 1
        run_jobs()
    assert due_times() == [NOON + HOUR * n for n in hours]
    assert status.of("report").next_run_at == NOON + HOUR * (minutes // 60 + 1)
    assert status.of("report").skipped == (not hours)


def test_all_waits_for_the_last_run_without_writing(time, django_assert_num_queries):
    scheduler = start(every=HOUR, catch_up="all")
    time.pass_(hours=2)
    scheduler.step()
    with django_assert_num_queries(2):
        assert scheduler.step() > 0


def test_all_with_overlap_does_not_wait(time):
    scheduler = start(every=1, catch_up="all", overlap=True)
    time.pass_(seconds=130)
    scheduler.run_round()
    assert due_times() == [NOON + timedelta(seconds=n + 1) for n in range(130)]


def test_a_run_is_skipped_visibly_while_the_last_is_unfinished(time, caplog):
    scheduler = start(every=HOUR)
    for _ in range(3):
        time.pass_(hours=1)
        scheduler.step()
    assert status.of("report").skipped == 2
    assert f"job #{Job.objects.get().pk}, the run before it, has not finished" in caplog.text
    Job.objects.all().delete()
    time.pass_(hours=1)
    scheduler.step()
    assert due_times() == [time.now]
    assert status.of("report").skipped == 0


def test_a_run_by_hand_does_not_hide_the_unfinished_one_before_it(time):
    scheduler = start(every=HOUR)
    time.pass_(hours=1)
    scheduler.step()
    controls.run_now("report").cancel()
    time.pass_(hours=1)
    scheduler.step()
    assert (Job.objects.count(), status.of("report").skipped) == (2, 1)
    run_jobs()
    time.pass_(hours=1)
    scheduler.step()
    assert due_times()[2:] == [time.now]


def test_runs_that_always_overlap_still_show_their_wait_and_their_failure(time):
    scheduler = start(job=broken, every=30, overlap=True)
    for _ in range(5):
        time.pass_(seconds=30)
        scheduler.step()
    assert "waited 2 min" in status.of("report").problem
    Job.objects.filter(pk=status.of("report").last_job_id).update(state="running")
    run_jobs(raise_errors=False)
    assert "No data" in status.of("report").problem


def test_a_run_grows_later_until_it_starts(time):
    scheduler = start(every=HOUR)
    time.pass_(hours=1)
    scheduler.step()
    time.pass_(minutes=20)
    assert status.of("report").delay == 20 * 60


def test_the_job_and_the_next_due_time_commit_together(transactional_db, time, monkeypatch):
    def crash(*args, **kwargs):
        raise DatabaseError

    scheduler = start(every=HOUR)
    time.pass_(hours=1)
    with monkeypatch.context() as patch, pytest.raises(DatabaseError):
        patch.setattr(storage, "save_progress", crash)
        scheduler.step()
    assert not Job.objects.exists()
    scheduler.step()
    assert due_times() == [time.now]


def test_one_bad_schedule_holds_up_no_other(time):
    schedule("bad", "no.such.job", every=HOUR)
    schedule("good", report, every=HOUR)
    Scheduler().step()
    time.pass_(hours=1)
    Scheduler().step()
    assert due_times() == [time.now]
    assert "no.such.job" in status.of("bad").problem


@pytest.mark.parametrize(("environment", "runs"), [("Prod", 1), ("staging", 0)])
def test_environments(time, settings, environment, runs):
    settings.DJANGO_JOBS = {"ENVIRONMENT": environment}
    scheduler = start(every=HOUR, environments=["PROD", "test"])
    time.pass_(hours=1)
    scheduler.step()
    assert Job.objects.count() == runs
    assert not status.of("report").problem


def test_a_changed_schedule_makes_up_for_nothing(time):
    start(daily_at="02:00", catch_up="all")
    time.pass_(hours=10, seconds=1)
    start(every=60, catch_up="all", overlap=True)
    assert not Job.objects.exists()


def test_a_run_that_was_overdue_when_its_schedule_changed_happens_once(time):
    start(every=HOUR)
    time.pass_(hours=5, seconds=1)
    start(every=60, catch_up="all", overlap=True)
    assert due_times() == [NOON + 5 * HOUR]


def test_old_and_new_code_side_by_side_run_each_due_time_once(time):
    old, new = (start(every=every, catch_up="all", overlap=True) for every in (20, 30))
    for second in range(1, 25):
        time.pass_(seconds=5)
        for scheduler in [[old, new], [new, old]][second % 3 == 0] if second <= 12 else [new]:
            scheduler.step()
    assert [(due - NOON).seconds for due in due_times()] == [20, 30, 40, 60, 90, 120]


def test_a_removed_schedule_never_runs_and_is_forgotten(time):
    start(every=HOUR)
    declarations.declared.clear()
    schedule("kept", report, cron="@yearly")
    time.pass_(days=2)
    Scheduler().step()
    controls.run_now("housekeeping.forget")
    assert not Job.objects.exists()
    assert set(Schedule.objects.values_list("name", flat=True)) == {"kept", "housekeeping.forget"}


def test_what_fell_due_during_a_pause_does_not_run(time):
    scheduler = start(every=HOUR, catch_up="all")
    assert [controls.pause("report"), controls.pause("Report ")] == [True, False]
    time.pass_(hours=3.5)
    scheduler.step()
    assert not status.of("report").late
    assert [controls.resume("report"), controls.resume("report")] == [True, False]
    scheduler.step()
    time.pass_(hours=0.5)
    scheduler.step()
    assert due_times() == [NOON + 4 * HOUR]


def test_an_idle_scheduler_makes_one_read_and_none_of_the_job_table(
    time, django_assert_num_queries
):
    scheduler = start(every=HOUR)
    time.pass_(hours=1)
    scheduler.step()
    with django_assert_num_queries(1) as captured:
        scheduler.step()
    assert all("django_jobs_job" not in query["sql"] for query in captured)


@pytest.mark.django_db(databases="__all__", transaction=True)
@pytest.mark.parametrize("router", ["QueueOnOther", "LaggingReplica"])
def test_routed_databases(time, settings, router):
    settings.DATABASE_ROUTERS = [f"tests.support.routers.{router}"]
    scheduler = start(every=HOUR)
    time.pass_(hours=1)
    scheduler.step()
    scheduler.step()
    controls.run_now("report")
    controls.run_now("housekeeping.prune")
    assert due_times() == [time.now] * 2
    assert status.of("housekeeping.prune").outcome == "done"


@pytest.mark.parametrize("names_its_schedule", [True, False])
@pytest.mark.parametrize(("environment", "state"), [("prod", "done"), ("staging", "cancelled")])
def test_a_waiting_run_does_not_run_in_a_copy_for_another_environment(
    time, settings, names_its_schedule, environment, state
):
    settings.DJANGO_JOBS = {"ENVIRONMENT": "prod"}
    scheduler = start(every=HOUR, environments=["prod"])
    time.pass_(hours=1)
    scheduler.step()
    if not names_its_schedule:
        Job.objects.update(payload=report.prepare().with_envelope(scheduled_for=NOON).payload)
    settings.DJANGO_JOBS = {"ENVIRONMENT": environment}
    run_jobs()
    assert Job.objects.get().state == state
