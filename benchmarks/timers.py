"""Stored schedules and timers, in the numbers that a large project has of them."""

import os
import time
from datetime import timedelta

import psutil
from django.db.models import F

from benchmarks import cliffs
from benchmarks.app import jobs
from benchmarks.app.models import Dated
from benchmarks.measuring import analyze, rate_of_loop, stamps, timed, wait_until, workers
from django_jobs import At, watch
from django_jobs.db import clock
from django_jobs.events import catching_up
from django_jobs.models import Job, Schedule, Worker
from django_jobs.scheduler import status
from django_jobs.scheduler.service import Scheduler

# Less than 1 gives a quick look.
SCALE = float(os.environ.get("BENCH_SCALE", 1))
STORED, DUE, RECORDS = (int(size * SCALE) for size in (100_000, 10_000, 1_000_000))
ZONES = ["UTC", "Europe/Amsterdam", "Asia/Tokyo", "America/New_York"]


def _store(count):
    for zone in ZONES:
        first = Schedule.objects.set("first", jobs.empty.prepare(0), cron="@yearly", timezone=zone)
        values = Schedule.objects.filter(pk=first.pk).values().get() | {"id": None}
        first.delete()
        names = (f"{number}:{ZONES.index(zone)}" for number in range(count // len(ZONES)))
        Schedule.objects.bulk_create((Schedule(**values | {"name": n}) for n in names), 2000)
    analyze()


def _records(count):
    due_at = clock.now() + timedelta(days=30)
    for start in range(0, count, 10_000):
        numbers = range(start, min(start + 10_000, count))
        Dated.objects.bulk_create(Dated(due_at=due_at + timedelta(seconds=n)) for n in numbers)


def _catch_up():
    watch(Dated, at=At("due_at", jobs.handle))
    while catching_up.take_turn(5):
        pass


def idle_with_stored_schedules():
    def tick_ms():
        scheduler = Scheduler()
        return 1000 / rate_of_loop(lambda _: scheduler.tick(clock.now()), 100)

    with_none = tick_ms()
    _store(STORED)
    return {
        "Tick with none, ms": with_none,
        "Tick, ms": tick_ms(),
        "Problems, ms": 1000 * timed(status.with_problems),
        "Summary, ms": 1000 * timed(status.stored_summary),
    }


def schedules_due_at_once():
    _store(STORED)
    due = Schedule.objects.stored().order_by("name").values("pk")[:DUE]
    Schedule.objects.filter(pk__in=list(due.values_list("pk", flat=True))).update(
        next_run_at=clock.now()
    )
    seconds = timed(Scheduler().run_round)
    assert Job.objects.count() == DUE
    return {"Seconds": seconds}


def a_changed_schedule():
    """From `set()` until a run starts, which includes up to a second until it is first due."""
    _store(STORED)
    with workers([cliffs.WORKER]):
        wait_until(Worker.objects.exists)
        jobs.stamp.enqueue(0)
        wait_until(stamps)
        began = time.time()
        Schedule.objects.set("0:0", jobs.stamp.prepare(1), every=1)
        wait_until(lambda: len(stamps()) > 1)
        return {"Seconds": stamps()[1][1] - began}


def _catching_up_with_records():
    _records(RECORDS)
    analyze()
    memory = psutil.Process().memory_info
    before, seconds = memory().rss, timed(_catch_up)
    assert Job.objects.count() == RECORDS
    return {"Catching up, s": seconds, "Growth, MB": (memory().rss - before) / 2**20}


def writes_with_timers():
    _records(STORED)
    _catch_up()
    analyze()
    seconds = timed(lambda: Dated.objects.update(due_at=F("due_at") + timedelta(days=1)))
    return {"Timers moved a second": STORED / seconds}


def a_million_timers():
    figures = {}

    def prepare():
        figures.update(_catching_up_with_records())
        # The worker does not have the declaration, and would remove its timers.
        Schedule.objects.create(name="housekeeping.timers", next_run_at=clock.now(), paused=True)

    return cliffs.beside_a_plain_database(prepare) | figures
