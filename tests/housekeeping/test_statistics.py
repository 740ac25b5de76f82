import random
import threading
from datetime import timedelta
from statistics import median, quantiles

import pytest
from django.db import connection

from django_jobs import job
from django_jobs.db import clock
from django_jobs.housekeeping import rollup, statistics, tasks
from django_jobs.models import Job, Statistic
from django_jobs.store.figures import Histogram
from django_jobs.store.outcomes import DONE, Report
from django_jobs.store.tally import Tally
from django_jobs.testing import run_jobs
from tests.apps.ops.helpers import doomed
from tests.apps.ops.jobs import explode, greet, succeed
from tests.scheduler.conftest import NOON, time  # noqa: F401


@job(atomic=True)
def in_one_transaction():
    pass


@pytest.fixture
def wait(request):
    return request.getfixturevalue("time").pass_


def ran(*runs, waited=0.0, name="report", queue_name="default"):
    """Count done attempts that took these many seconds."""
    started = int(clock.timestamp() * 1e9) - clock.monotonic_offset()
    due, tally = clock.timestamp() - waited, Tally()
    tally.add_attempts(
        [
            Report(1, 1, started, started + int(run * 1e9), DONE, name, False, queue_name, due)
            for run in runs
        ]
    )
    tally.save()


def attempts(definition):
    return statistics.all_time()["default", definition.name].attempts


@pytest.mark.parametrize("use_tz", [True, False])
def test_figures_by_minute_hour_and_day_outlive_the_jobs(settings, wait, use_tz):
    settings.TIME_ZONE, settings.USE_TZ = "Asia/Kolkata", use_tz
    ran(9, name="import", queue_name="slow")
    wait(minutes=70)
    ran(1, 2, waited=10)
    rollup.roll_up()
    ran(6, waited=40)
    wait(minutes=10)

    assert statistics.totals("hour").done == 3
    assert [name for name, _ in statistics.slowest()] == ["import", "report"]
    assert [point.done for point in statistics.series("day")[-3:]] == [0, 1, 3]
    minute = statistics.series("hour")[-11]
    assert (minute.start, minute.done) == (NOON + timedelta(minutes=70), 3)

    rollup.roll_up()
    wait(days=8)
    tasks.prune()
    point = statistics.totals("month", "default")
    times = (point.wait_mean, point.wait_max, point.run_mean, point.run_max)
    assert times == pytest.approx((20, 40, 3, 6), rel=0.1)
    assert statistics.series("month")[-9].done == 4


def test_every_attempt_counts_whatever_becomes_of_its_job(db):
    greet.enqueue("ada"), explode.enqueue(), succeed.enqueue(), in_one_transaction.enqueue()
    run_jobs(raise_errors=False)
    Job.objects.filter(name=explode.name).retry()
    run_jobs(raise_errors=False)
    Job.objects.all().delete()

    assert attempts(greet) == {"retried": 1, "failed": 1}
    assert attempts(explode) == {"failed": 2}
    assert attempts(succeed) == attempts(in_one_transaction) == {"done": 1}
    point = statistics.totals("hour")
    assert (point.done, point.failed, point.retried, point.runs) == (2, 3, 1, 6)


def test_a_job_that_ends_without_an_attempt_counts_as_ended_only(db):
    succeed.enqueue().cancel()
    doomed().enqueue()

    point = statistics.totals("hour")

    assert (point.failed, point.cancelled, point.runs, attempts(succeed)) == (1, 1, 0, {})


def test_a_burst_worker_has_counted_everything_when_it_exits(worker):
    for _ in range(30):
        succeed.enqueue()
    greet.enqueue("ada"), in_one_transaction.enqueue()

    assert worker("--burst", "--processes=1", "--no-scheduler").wait() == 0

    point = statistics.totals("hour")
    assert (point.done, point.failed, point.retried, point.runs) == (31, 1, 1, 33)
    assert 0 < point.run_mean < point.wait_mean < 60


def test_rows_of_the_previous_release_read_and_take_more(wait):
    Statistic.objects.create(
        period=3600, start=NOON, queue_name="default", name="report", done=3, run_total=3, run_max=2
    )
    assert statistics.totals("day").run_mean == 1
    assert statistics.run_times("day", "report")[0].median is None

    ran(5)
    rollup.roll_up()

    point = statistics.totals("day")
    assert (point.done, point.run_mean, point.run_max) == (4, 2, 5)


def test_the_figures_for_all_time_never_go_down(wait):
    rng, total = random.Random(3), 0
    for _ in range(25):
        ran(*[0.1] * (count := rng.randrange(1, 4)))
        total += count
        wait(seconds=rng.choice([1, 100, 500 * 86400]))
        rng.choice([rollup.roll_up, tasks.prune])()
        figures = statistics.all_time()["default", "report"]
        assert figures.attempts["done"] == figures.run.buckets.total() == total


@pytest.mark.once
@pytest.mark.parametrize("seed", range(5))
def test_a_quantile_is_close_to_the_true_one(seed):
    rng, histogram = random.Random(seed), Histogram()
    runs = [rng.lognormvariate(seed - 3, 1.5) for _ in range(2000)]
    histogram.observe([run * 1e9 for run in runs])

    assert histogram.buckets.total() == 2000
    assert histogram.quantile(0.5) == pytest.approx(median(runs), rel=0.1)
    assert histogram.quantile(0.95) == pytest.approx(quantiles(runs, n=20)[-1], rel=0.1)


def test_roll_ups_at_the_same_time_count_nothing_twice(transactional_db, monkeypatch):
    def roll_up():
        rollup.roll_up()
        connection.close()

    monkeypatch.setattr(rollup, "CHUNK_ROWS", 5)
    for _ in range(40):
        ran(1)
    threads = [threading.Thread(target=roll_up) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()

    assert statistics.totals("hour").done == statistics.totals("day").done == 40
    assert statistics.all_time()["default", "report"].timed == 40
