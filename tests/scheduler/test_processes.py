import random
import statistics
from datetime import timedelta
from itertools import pairwise
from time import sleep

import pytest
from django.db import connection

from django_jobs.db import clock
from django_jobs.models import Job, Schedule, Worker
from django_jobs.store.queues import pause
from django_jobs.worker import promoter
from tests.apps.scheduled.jobs import hog, report
from tests.scheduler.conftest import REPORT, due_times, timetable
from tests.support import manage, wait_for

SECOND = timedelta(seconds=1)


def wait_for_runs(count):
    total = Job.objects.count() + count
    wait_for(lambda: Job.objects.count() >= total)


def test_three_schedulers_that_are_killed_neither_double_nor_lose_a_run(spawn):
    each_second = {"every": 1, "catch_up": "all", "overlap": True}
    names = [f"tick-{number}" for number in range(5)]
    project = timetable(**{name: {"command": "check", **each_second} for name in names})
    running = [spawn("runscheduler", **project) for _ in range(3)]
    for scheduler in running:
        scheduler.wait_for_output("The scheduler runs")
    wait_for_runs(15)
    delays = [job.enqueued_at for job in Job.objects.order_by("pk")]
    delays = [at - due for at, due in zip(delays, due_times(), strict=False)]
    assert timedelta(0) <= min(delays) and statistics.median_low(delays) < SECOND

    rng = random.Random(5)
    for number in range(3):
        # Just after a whole second, when they are in their transactions.
        sleep(1 - clock.timestamp() % 1 + rng.uniform(0, 0.02))
        running[number].kill()
        if number == 2:
            running[0] = spawn("runscheduler", **project)
    running[1:] = [spawn("runscheduler", **project) for _ in range(2)]
    for scheduler in running:
        scheduler.wait_for_output("The scheduler runs")
    wait_for_runs(10)
    assert [scheduler.stop() for scheduler in running] == [0, 0, 0]

    for row in Schedule.objects.filter(name__in=names):
        dues = [*due_times(name=row.name), row.next_run_at]
        assert len(dues) > 7
        assert {b - a for a, b in pairwise(dues)} == {SECOND}
    assert not any("Traceback" in scheduler.output for scheduler in running)


def test_from_system_cron(transactional_db):
    project = timetable(
        all={"job": REPORT, "every": 3600, "catch_up": "all"},
        rates={"command": "refresh_rates", "cron": "@yearly"},
    )
    delayed = report.using(run_after=0.01, queue_name="unserved").enqueue()
    manage("runscheduler", "--once", **project)
    delayed.refresh_from_db()
    assert (delayed.state, Job.objects.count()) == ("queued", 1)

    first = Schedule.objects.get(name="all").next_run_at - timedelta(hours=3)
    Schedule.objects.filter(name__in=["all", "rates"]).update(next_run_at=first)
    burst = ("runworker", "--burst", "--processes=1", "--queue=default")
    manage(*burst, "--no-scheduler", **project)
    assert Job.objects.count() == 1
    manage(*burst, **project)
    runs = Job.objects.filter(name=REPORT, state="done").order_by("pk")
    assert [job.result[1] for job in runs][:3] == [first + timedelta(hours=n) for n in range(3)]
    assert all(a.finished_at <= b.started_at for a, b in pairwise(runs))
    assert Job.objects.get(name="rates").result == "Refreshed rates\nwarned\nprinted\n"


@pytest.mark.once
def test_a_busy_worker_on_another_queue_still_schedules_and_keeps_house(worker):
    pause("default")
    busy = hog.using(queue_name="other").enqueue()
    project = timetable(tick={"job": REPORT, "every": 1})
    process = worker("--processes=1", "--queue=other", **project)
    wait_for(lambda: Job.objects.filter(pk=busy.pk, state="running").exists())
    old = report.enqueue()
    old.cancel()
    Job.objects.filter(pk=old.pk).update(finished_at=clock.after(-8 * 86400))
    Schedule.objects.filter(name="housekeeping.prune").update(next_run_at=clock.now())
    process.wait_for_output("has not finished")
    wait_for(lambda: not Job.objects.filter(pk=old.pk).exists())


@pytest.mark.only_db("postgresql", "mariadb", "mysql")
def test_a_scheduler_rides_out_a_database_crash(private_db, spawn):
    each_second = {"job": REPORT, "every": 1, "catch_up": "all", "overlap": True}
    scheduler = spawn("runscheduler", **timetable(tick=each_second))
    wait_for_runs(1)
    private_db.crash()
    scheduler.wait_for_output("will keep trying")
    private_db.start()
    connection.close()
    back_at = clock.now()
    wait_for(lambda: due_times()[-1] > back_at)
    assert {b - a for a, b in pairwise(due_times())} == {SECOND}


def test_a_scheduler_rescues_jobs_only_after_it_has_long_seen_the_silence(time, monkeypatch):
    monkeypatch.setattr(promoter.time, "time", clock.timestamp)
    gone = Worker.objects.create(name="gone", started_at=time.now, heartbeat_at=time.now)
    job = report.enqueue()
    Job.objects.update(state="running", worker=gone, claim=1, attempts=1, started_at=time.now)
    loop = promoter.Promoter()
    for seconds in (60, 2, 60, *[2] * 9):
        time.pass_(seconds=seconds)
        loop.step()
    assert Job.objects.get().state == "running"
    time.pass_(seconds=2)
    loop.step()
    job.refresh_from_db()
    assert job.state != "running" and "gone" in job.last_error


def test_running_schedulers_share_stored_schedules_and_follow_their_changes(spawn):
    for scheduler in [spawn("runscheduler") for _ in range(2)]:
        scheduler.wait_for_output("The scheduler runs")
    for number in range(20):
        call = report.prepare(number)
        Schedule.objects.set(f"r{number}", call, every=1, catch_up="all", overlap=True)
    wait_for_runs(40)
    Schedule.objects.set("r0", report.prepare("changed"), every=1, overlap=True)
    wait_for(lambda: due_times(payload__contains="changed"))
    for number in range(1, 20):
        dues = due_times(payload__contains=f'"r{number}"')
        assert {b - a for a, b in pairwise(dues)} <= {SECOND} and dues
