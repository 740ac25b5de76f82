import random
import threading
from datetime import timedelta

import pytest
from django.db import connection

from django_jobs.db import clock
from django_jobs.housekeeping import rollup as store
from django_jobs.housekeeping import statistics, tasks
from django_jobs.models import Job, Statistic
from tests.apps.scheduled.jobs import report
from tests.housekeeping.ages import DAY, ended
from tests.scheduler.conftest import NOON, time  # noqa: F401

pytestmark = pytest.mark.usefixtures("time")


@pytest.fixture
def wait(request):
    return request.getfixturevalue("time").pass_


@pytest.mark.parametrize("use_tz", [True, False])
def test_counts_and_times_by_hour_queue_and_name_outlive_the_jobs(settings, wait, use_tz):
    settings.TIME_ZONE, settings.USE_TZ = "Asia/Kolkata", use_tz
    ended(2, ago=600, wait=1, run=0.0005)
    ended(ago=300, wait=4, run=0.002, state="failed")
    ended(ago=300, wait=99, run=99, state="cancelled")
    ended(ago=3600.0001, run=9, name="import", queue_name="slow")
    store.roll_up()
    assert statistics.totals("hour").done == 2
    assert [name for name, _ in statistics.slowest()] == ["import", "report"]
    assert [(point.done, point.failed) for point in statistics.series("day")[-4:]] == [
        *[(0, 0), (1, 0), (2, 1), (0, 0)]
    ]
    minute = statistics.series("hour")[-11]
    assert (minute.start, minute.done) == (NOON - timedelta(minutes=10), 2)

    wait(days=8)
    tasks.prune()
    assert Job.objects.get().state == "failed"
    assert Statistic.objects.count() == 2
    point = statistics.totals("month", "default")
    assert (point.done, point.failed, point.cancelled) == (2, 1, 1)
    times = (point.wait_mean, point.wait_max, point.run_mean, point.run_max)
    assert times == pytest.approx((2, 4, 0.001, 0.002), abs=1e-5)
    days = statistics.series("month")
    assert (len(days), days[-9].done) == (30, 3)
    assert days[-9].start == NOON - timedelta(hours=17.5)


def test_every_job_is_counted_once_however_late_its_outcome_is_recorded(
    wait, monkeypatch, settings
):
    settings.DJANGO_JOBS = {"KEEP_DONE": 0}
    monkeypatch.setattr(store, "WINDOW", 3)
    rng, running, total = random.Random(3), {}, 0
    for step in range(45):
        for _ in range(rng.randrange(4) if step < 40 else 0):
            job, total = report.enqueue(), total + 1
            Job.objects.filter(pk=job.pk).update(state="running", started_at=clock.now())
            running[job.pk] = clock.after(rng.choice([0, 0.5, 8, 30]))
        wait(seconds=rng.choice([1, 7, 20]) if step < 40 else 30)
        for job_id, end in list(running.items()):
            if end < clock.now() and (step > 40 or rng.random() < 0.4):
                Job.objects.filter(pk=job_id).update(state="done", finished_at=running.pop(job_id))
        rng.choice([store.roll_up, tasks.prune])()
    assert statistics.totals("hour").done == statistics.totals("day").done == total


def test_a_long_job_does_not_hold_the_statistics_back():
    report.enqueue()
    Job.objects.update(state="running", started_at=clock.after(-DAY))
    ended(ago=30)
    store.roll_up()
    assert statistics.totals("hour").done == 1


def test_roll_ups_at_the_same_time_count_nothing_twice(transactional_db, monkeypatch):
    def roll_up():
        store.roll_up()
        connection.close()

    monkeypatch.setattr(store, "WINDOW", 20)
    ended(200, ago=60, apart=5)
    threads = [threading.Thread(target=roll_up) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert statistics.totals("hour").done == statistics.totals("day").done == 200
    assert Statistic.objects.filter(period=3600).count() == 1
