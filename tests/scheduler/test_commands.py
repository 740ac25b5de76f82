import json
from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from django_jobs import schedule
from django_jobs.models import Job
from django_jobs.scheduler import controls, status
from django_jobs.scheduler.maintenance import MaintenanceService
from django_jobs.scheduler.service import Scheduler
from django_jobs.testing import run_jobs
from tests.apps.scheduled.jobs import broken, report
from tests.support import manage


def jobs(*args):
    """What `jobs schedule` prints, and its complaint if it exits with an error."""
    out = StringIO()
    try:
        call_command("jobs", "schedule", *args, stdout=out, skip_checks=True)
    except CommandError as error:
        return out.getvalue(), str(error)
    return out.getvalue(), None


def line_of(name, text):
    return next(line for line in text.splitlines() if line.startswith(name))


def a_round():
    Scheduler().run_round()
    MaintenanceService().run_round()


def run(command, **options):
    schedule("rates", command=command, every=60, **options)
    controls.run_now("rates")
    run_jobs(scheduled=True, raise_errors=False)
    return Job.objects.get()


def test_a_commands_job_holds_only_the_name_and_keeps_the_output(db, capsys):
    job = run("python manage.py refresh_rates --label 'a b' --api-token hunter2 --exit 0")
    assert (job.name, job.args, job.kwargs) == ("rates", [], {})
    assert "refresh_rates" not in job.payload
    assert job.result == "Refreshed a b\nwarned\nprinted\n"
    assert status.of("rates").runs == "refresh_rates --label 'a b' --api-token ******** --exit 0"
    print("not the command's")
    assert capsys.readouterr().out == "not the command's\n"


def test_long_output_keeps_its_end(db, settings):
    settings.DJANGO_JOBS = {"MAX_PAYLOAD": 2000}
    result = run(["refresh_rates", "--lines", 5000]).result
    assert result.startswith("[...]") and "line 4999\n" in result


@pytest.mark.parametrize(("options", "attempts"), [({}, 1), ({"max_attempts": 3}, 3)])
def test_a_failing_command_has_one_attempt_unless_told(db, settings, options, attempts):
    settings.DJANGO_JOBS = {"DEFAULTS": {"max_attempts": 7}}
    job = run("refresh_rates --exit 3", **options)
    assert (job.state, job.attempts) == ("failed", attempts)
    assert "refresh_rates exited with 3" in job.last_error
    assert "Refreshed rates" in job.history.last().traceback


def test_status_with_no_scheduler_ever(time):
    schedule("report", report, daily_at="02:00")
    text, complaint = jobs("status")
    assert "never ran" in line_of("report", text) and "2027-03-02 02:00" in line_of("report", text)
    assert "report: No scheduler has seen it" in text and "No scheduler is running" in text
    assert complaint


def test_status_follows_a_schedule_through_its_day(time):
    schedule("report", report, daily_at="13:00")
    a_round()
    text, complaint = jobs("status")
    assert "done" in line_of("housekeeping.prune", text)
    assert not complaint and "No scheduler" not in text

    time.pass_(minutes=65)
    text, complaint = jobs("status")
    assert complaint and "report: It is 5 min late." in text and "No scheduler is running" in text
    assert "report" in [each.name for each in status.with_problems()]

    a_round()
    time.pass_(minutes=2)
    text, complaint = jobs("status")
    assert complaint and "waited 2 min for a worker" in text

    run_jobs()
    text, complaint = jobs("status", "--json")
    found = json.loads(text)[0]
    assert not complaint
    assert (found["outcome"], found["next_run_at"]) == ("done", "2027-03-02T13:00:00+00:00")
    assert found["delay"] == pytest.approx(7 * 60, abs=5)


def test_a_task_run_by_hand_or_paused_says_nothing_of_the_scheduler(time):
    a_round()
    time.pass_(minutes=3)
    jobs("run", "housekeeping.prune")
    assert "No scheduler is running" in jobs("status")[0]
    for name in ("statistics", "prune"):
        jobs("pause", f"housekeeping.{name}")
    MaintenanceService().step()
    assert "No scheduler is running" not in jobs("status")[0]


def test_a_failure_shows_until_a_run_succeeds(time):
    schedule("report", broken, every=3600)
    a_round()
    assert jobs("run", " Report")[0] == f"Enqueued {Job.objects.get()}.\n"
    run_jobs(raise_errors=False)
    text, complaint = jobs("status")
    assert complaint and "report: Its last run failed: No data." in text
    jobs("run", "report")
    assert (status.of("report").outcome, status.of("report").failed) == ("queued", True)
    Job.objects.filter(state="queued").update(name=report.name)
    run_jobs()
    assert jobs("status")[1] is None


def test_the_outcome_outlives_the_job(time):
    schedule("report", report, cron="@yearly")
    controls.run_now("report")
    run_jobs()
    time.pass_(days=8)
    a_round()
    assert not Job.objects.exists()
    assert (status.of("report").outcome, status.of("report").last_job_id) == ("done", None)


def test_run_pause_and_resume(time, settings):
    settings.DJANGO_JOBS = {"ENVIRONMENT": "dev"}
    schedule("report", report, every=60)
    schedule("billing", report, every=60, environments=["prod"])
    assert 'Did you mean "report"?' in jobs("run", "reprot")[1]
    assert "other environments" in jobs("run", "billing")[1]
    with pytest.raises(LookupError, match="other environments"):
        controls.run_now("billing")
    assert jobs("run", "housekeeping.prune") == ("Ran housekeeping.prune.\n", None)
    assert jobs("pause", "report")[0] == "Paused report.\n"
    assert "paused" in line_of("report", jobs("status")[0])
    assert jobs("resume", "report")[0] == "Resumed report.\n"
    assert not Job.objects.exists()


@pytest.mark.once
def test_init_writes_a_starter_that_works_and_never_overwrites(tmp_path, settings, monkeypatch):
    (app := tmp_path / "bakery").mkdir()
    (app / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    settings.INSTALLED_APPS = [*settings.INSTALLED_APPS, "bakery"]
    assert 'Did you mean "bakery"?' in jobs("init", "bakry")[1]
    assert jobs("init", "Bakery/") == (f"Wrote {app / 'schedules.py'}\n", None)

    lines = (app / "schedules.py").read_text().splitlines()
    code = "\n".join(line.removeprefix("# ") for line in lines if not line.endswith(":"))
    (app / "schedules.py").write_text(code)
    assert "exists already" in jobs("init", "bakery")[1]
    assert (app / "schedules.py").read_text() == code

    job = "@job\ndef {}(): pass\n".format
    (app / "jobs.py").write_text(
        "from django_jobs import job\n" + job("build_report") + job("send_digest")
    )
    bakery = {"settings": {"INSTALLED_APPS": ["bakery"]}, "env": {"JOBS_ENVIRONMENT": "prod"}}
    manage("check", "--pythonpath", tmp_path, **bakery)
