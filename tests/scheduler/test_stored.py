from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from django.apps import apps
from django.core.exceptions import ValidationError
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from django.utils import translation

from django_jobs import schedule
from django_jobs.models import Alert, Job, Schedule
from django_jobs.scheduler import controls, declarations, status, storage
from django_jobs.scheduler.service import Scheduler
from django_jobs.testing import run_jobs
from tests.apps.keys.jobs import Tenant
from tests.apps.scheduled.jobs import broken, needs, regional_report, report, team_report
from tests.apps.scheduled.models import Team
from tests.scheduler.conftest import NOON, due_times
from tests.scheduler.test_commands import jobs

HOUR = timedelta(hours=1)


def hourly(name="report", job=report, **options):
    return Schedule.objects.set(name, job, every=HOUR, **options)


def copies(count, **columns):
    """So many hourly schedules, faster than `set()` makes them."""
    values = Schedule.objects.filter(pk=hourly("r").pk).values().get() | {"id": None} | columns
    Schedule.objects.bulk_create(Schedule(**values | {"name": f"r{n}"}) for n in range(count - 1))


def test_it_runs_once_at_its_time_in_its_zone(time):
    scheduler = Scheduler()
    scheduler.step()
    row = Schedule.objects.set(
        "report:1", report.prepare("weekly"), cron="0 8 * * mon", timezone=ZoneInfo("Asia/Tokyo")
    )
    assert row.next_run_at == datetime(2027, 3, 8, 8, tzinfo=ZoneInfo("Asia/Tokyo"))
    assert scheduler.step() <= 1
    time.now = row.next_run_at
    for each in (scheduler, Scheduler(), scheduler):
        each.step()
    run_jobs()
    assert Job.objects.get().result == ["weekly", row.next_run_at]
    assert status.of("report:1").outcome == "done"


def test_run_jobs_runs_what_is_due_and_no_more(time):
    hourly()
    assert run_jobs(scheduled=True) == 0
    time.pass_(hours=1)
    assert (run_jobs(), run_jobs(scheduled=True)) == (1, 0)


def test_without_time_zone_support_its_next_run_is_local(time, settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "Europe/Amsterdam"
    row = Schedule.objects.set("report", report, daily_at="2:30 pm")
    assert row.next_run_at == datetime(2027, 3, 1, 14, 30)
    time.pass_(minutes=90)
    run_jobs()
    assert due_times() == [time.now]


def test_setting_it_again_shifts_nothing_unless_the_times_differ(time):
    first = Schedule.objects.set("report", report, daily_at="13:00", catch_up="all")
    time.pass_(days=2)
    again = Schedule.objects.set("report", report.prepare("new"), cron="0 13 * * *")
    assert (again.pk, again.next_run_at) == (first.pk, NOON + HOUR)
    run_jobs()
    assert Job.objects.get().args == ["new"]
    assert Schedule.objects.set("report", report, every=60).next_run_at == time.pass_(minutes=1)


def test_it_is_part_of_the_callers_transaction(time):
    with transaction.atomic():
        hourly()
        transaction.set_rollback(True)
    assert not Schedule.objects.exists()


def test_a_deleted_one_stops_however_its_name_is_spelt(time):
    hourly(" Report:ABC")
    assert Schedule.objects.filter(name__startswith="Report:").count() == 1
    assert Schedule.objects.filter(name="Report:ABC").delete()[0] == 1
    time.pass_(hours=1)
    assert run_jobs() == 0


def test_a_pause_outlasts_set_and_is_not_made_up_for(time):
    row = hourly(catch_up="all")
    assert (row.pause(), row.paused, row.pause()) == (True, True, False)
    time.pass_(hours=3.5)
    assert hourly(catch_up="all").paused and run_jobs() == 0
    assert row.resume() and row.next_run_at == NOON + 4 * HOUR


@pytest.mark.parametrize(
    ("options", "hours"),
    [
        ({}, [3]),
        ({"catch_up": "skip"}, []),
        ({"catch_up": "all"}, [1]),
        ({"catch_up": "all", "overlap": True}, [1, 2, 3]),
    ],
)
def test_after_downtime(time, options, hours):
    hourly(**options)
    time.pass_(hours=3.5)
    Scheduler().run_round()
    assert due_times() == [NOON + n * HOUR for n in hours]


def test_one_that_waits_for_its_last_run_holds_up_no_other(time, monkeypatch):
    monkeypatch.setattr("django_jobs.scheduler.service.MOST_SCHEDULES", 1)
    hourly("slow", catch_up="all")
    time.pass_(hours=2)
    hourly("other")
    time.pass_(hours=1)
    Scheduler().run_round()
    assert due_times() == [NOON + HOUR, time.now]


def test_a_run_is_skipped_while_the_last_is_unfinished(time):
    hourly()
    for _ in range(2):
        time.pass_(hours=1)
        Scheduler().step()
    assert (Job.objects.count(), status.of("report").skipped) == (1, 1)


def test_its_runs_have_the_callers_contexts_and_record(time, settings):
    settings.DJANGO_JOBS = {"CONTEXTS": [Tenant]}
    team = Team.objects.create()
    with Tenant().restore("acme"), translation.override("nl"):
        hourly(job=team_report.prepare(team))
    time.pass_(hours=1)
    run_jobs()
    assert Job.objects.about(team).get().result == [team.pk, "acme", "nl"]


def test_one_tenant_cannot_replace_anothers(time, settings):
    settings.DJANGO_JOBS = {"CONTEXTS": [Tenant]}
    with Tenant().restore("acme"):
        hourly()
    with Tenant().restore("zenith"), pytest.raises(ValidationError, match="Another schedule"):
        hourly()


@pytest.mark.once
@pytest.mark.parametrize("every", ["900", " 15 Minutes", "every 0.25h"])
def test_it_takes_a_forms_text(db, every):
    empty = dict.fromkeys(["cron", "daily_at", "timezone", "catch_up", "overlap"], "")
    row = Schedule.objects.set("report", report, every=every, **empty)
    assert (row.every, row.catch_up, row.overlap) == (900, "once", False)
    assert Schedule.objects.set("report", report, every=every, overlap="on").overlap is True


def test_its_runs_follow_the_jobs_options_except_what_using_set(time, settings):
    hourly(job=report.using(priority=7))
    settings.DJANGO_JOBS = {"ROUTES": {report.name: "reports"}}
    job = controls.run_now("report")
    assert (job.queue_name, job.priority) == ("reports", 7)


def test_a_key_reads_the_record_as_it_is_at_the_run(time):
    team = Team.objects.create()
    hourly(job=regional_report.prepare(team))
    team.region = "south"
    team.save()
    assert controls.run_now("report").key_hash == regional_report.prepare(team).key_hash


@pytest.mark.parametrize("job", [team_report, regional_report])
def test_one_whose_record_is_gone_fails_once_and_is_paused(time, job):
    hourly(job=job.prepare(Team.objects.create()))
    Team.objects.all().delete()
    for _ in range(2):
        time.pass_(hours=1)
        run_jobs(raise_errors=False)
        assert Schedule.objects.get().paused
    assert (Job.objects.get().state, Alert.objects.count()) == ("failed", 1)
    assert "no longer exists" in status.of("report").problem
    assert "report" in [each.name for each in status.with_problems()]

    row = hourly(job=job.prepare(Team.objects.create()))
    assert (row.paused, row.next_run_at) == (False, time.now + HOUR)


def test_an_old_runs_missing_record_does_not_pause_its_replacement(time):
    hourly(job=team_report.prepare(old := Team.objects.create()))
    controls.run_now("report")
    hourly(job=team_report.prepare(Team.objects.create()))
    old.delete()
    run_jobs(raise_errors=False)
    assert not Schedule.objects.get().paused


@pytest.mark.parametrize(
    "damage", [{"job_name": "no.such.job"}, {"payload": "{"}, {"timezone": "Mars/Olympus"}]
)
def test_a_damaged_one_shows_and_holds_up_no_other(time, damage):
    hourly("bad"), hourly("good")
    Schedule.objects.filter(name="bad").update(**damage)
    time.pass_(hours=1)
    run_jobs(raise_errors=False)
    assert (status.of("good").outcome, status.of("bad").failed) == ("done", True)
    assert status.stored_summary().failed == 1


@pytest.mark.once
@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"cron": "0 25 * * *"}, 'The hour cannot be "25".'),
        ({"cron": "0 8 * * moonday"}, 'The weekday cannot be "moonday".'),
        ({"cron": "0 0 31 2 *"}, "never comes"),
        ({"cron": "every day"}, "five fields"),
        ({"cron": "0 \x00 * * *"}, "hour cannot be"),
        ({"cron": "1," * 300 + "2 * * * *"}, "too long"),
        ({"daily_at": "25:00"}, "not a time of day"),
        ({"every": 0}, "not an interval"),
        ({"every": float("nan")}, "not an interval"),
        ({"every": 5, "timezone": "amsterdam"}, 'mean "Europe/Amsterdam"'),
        ({"every": 5, "timezone": "\x00"}, "not a time zone"),
        ({"every": 5, "cron": "* * * * *"}, "Give one of"),
        ({"cron": " "}, "Give one of"),
        ({"every": 5, "catch_up": "some"}, "once, skip and all"),
        ({"every": 5, "overlap": "no"}, "neither true nor false"),
        ({"every": 5, "name": "a b"}, "Enter a name"),
        ({"every": 5, "name": "Rates"}, "reserved"),
        ({"every": 5, "name": "housekeeping.prune"}, "reserved"),
        ({"every": 5, "job": "rates"}, "cannot run a command"),
        ({"every": 5, "job": "os.system"}, "no job called"),
        ({"every": 5, "job": print}, "takes a job"),
        ({"every": 5, "job": needs}, "argument"),
        ({"every": 5, "job": report.using(run_after=5)}, "run_after"),
    ],
)
def test_a_bad_value_is_refused_in_plain_words(options, says):
    schedule("rates", command="refresh_rates", every=60)
    with pytest.raises(ValidationError) as caught:
        Schedule.objects.set(**{"name": "report", "job": report} | options)
    [message] = caught.value.messages
    assert says in message and "=" not in message and message.isprintable()


@pytest.mark.once
def test_schedule_after_start_up_points_to_stored_ones(monkeypatch):
    monkeypatch.setattr(declarations, "has_started", lambda: apps.ready)
    with pytest.raises(RuntimeError, match=r"Schedule\.objects\.set"):
        schedule("late", report, every=60)


def test_a_schedule_in_code_wins_over_a_stored_one_of_its_name(time):
    hourly(job=report.prepare("stored"))
    schedule("report", report.prepare("code"), every=HOUR)
    time.pass_(hours=1)
    Scheduler().run_round()
    assert Job.objects.get().args == ["code"]


def test_it_is_never_forgotten_and_its_outcome_outlives_its_job(time):
    hourly()
    controls.run_now("report")
    run_jobs()
    time.pass_(days=30)
    controls.run_now("housekeeping.forget"), controls.run_now("housekeeping.prune")
    assert not Job.objects.exists() and status.of("report").outcome == "done"


def test_many_that_fall_due_together_take_a_few_statements(time):
    copies(400)
    time.pass_(hours=1)
    with CaptureQueriesContext(connection) as queries:
        Scheduler().tick(time.now)
    assert len(queries) < 20
    last_jobs = dict(Schedule.objects.values_list("last_job_id", "name"))
    assert len(last_jobs) == 400
    assert all(f'"{last_jobs[job.pk]}"' in job.payload for job in Job.objects.all())


def test_an_idle_scheduler_makes_one_read_by_index(time, django_assert_num_queries):
    copies(1000)
    with django_assert_num_queries(1):
        Scheduler().step()
    assert "djobs_schedule_due" in storage.running()[:1].explain()


def test_the_status_stays_short_and_names_the_trouble(time):
    copies(200)
    hourly("zebra", broken)
    controls.run_now("zebra")
    run_jobs(raise_errors=False)
    time.pass_(hours=2)
    text, complaint = jobs("status")
    assert complaint and "zebra" in text and "201 total, 201 late, 1 failed" in text
    assert len(text.splitlines()) < 80
    assert sum(each.stored for each in status.with_problems()) == status.MOST_NAMED
