"""Our drain of empty jobs under conditions that make queues fall off a cliff."""

import json
import os
import statistics
import time
from functools import partial

from django.db import connection, connections

from benchmarks.app import jobs
from benchmarks.measuring import analyze, drain, slow_link, sql, wait_until, workers
from benchmarks.queues import MANAGE, ours
from django_jobs import enqueue_many
from django_jobs.models import Job
from django_jobs.store.queues import pause

SIZE = 150_000
WORKER = ours.WORKERS["defaults"][0]


def ballast(count, state, queue_name="default", wake_at="NULL", finished_at="NULL"):
    sql(f"""
        INSERT INTO django_jobs_job (name, queue_name, payload, state, attempts,
            enqueued_at, run_after, started_at, wake_at, finished_at)
        SELECT 'benchmarks.app.work.empty', '{queue_name}', '[[' || n || '],{{}}]', '{state}', 0,
            now(), now(), {finished_at}, {wake_at}, {finished_at}
        FROM generate_series(1, {count}) AS n""")


def _rate(fill=None, commands=(WORKER,), rounds=3, **options):
    fill = fill or partial(ours.enqueue_many, "empty", range(SIZE))
    seconds = statistics.median(drain(ours, commands, fill, **options) for _ in range(rounds))
    return {"Jobs a second": SIZE / seconds}


def beside_a_plain_database(prepare, rounds=7):
    """The drain after `prepare`, in turns with the drain on a copy of the database from before."""
    here = json.loads(os.environ["BENCH_DATABASE"])
    plain = here | {"NAME": f"{here['NAME']}_plain"}
    sql(f"CREATE DATABASE {plain['NAME']} TEMPLATE {here['NAME']}")
    prepare()

    def rate_on(database):
        connection.close()
        connection.settings_dict["NAME"] = database["NAME"]
        return _rate(rounds=1, env={"BENCH_DATABASE": json.dumps(database)})["Jobs a second"]

    pairs = [(rate_on(plain), rate_on(here)) for _ in range(rounds)]
    without, rate = map(statistics.median, zip(*pairs, strict=True))
    return {"Jobs a second": rate, "Without": without, "Share, %": 100 * rate / without}


def usual():
    return _rate()


def two_million_done():
    ballast(2_000_000, "done", finished_at="now() - n * interval '0.2 seconds'")
    return _rate()


def a_million_scheduled():
    ballast(1_000_000, "scheduled", wake_at="now() + interval '1 day' + n * interval '1 second'")
    return _rate()


def a_million_in_a_paused_queue():
    ballast(1_000_000, "queued", "aside")
    pause("aside")
    return _rate()


def a_million_in_an_unserved_queue():
    ballast(1_000_000, "queued", "aside")
    return _rate(commands=[[*WORKER, "--queue", "default"]])


def a_hundred_thousand_behind_a_limit():
    enqueue_many(map(jobs.held_back.prepare, range(100_000)))
    return _rate()


def fifty_queues():
    queues = [jobs.empty.using(queue_name=f"q{number}") for number in range(50)]

    def fill():
        enqueue_many(queues[number % 50].prepare(number) for number in range(SIZE))

    # The last stamp must not overtake the other queues' jobs.
    jobs.stamp = _First(jobs.stamp)
    return _rate(fill)


class _First:
    """The stamp job, alternately ahead of and behind everything else."""

    def __init__(self, stamp):
        self.stamp, self.priority = stamp, -1

    def enqueue(self, value):
        self.priority *= -1
        self.stamp.using(priority=self.priority).enqueue(value)


def no_statistics():
    sql("ALTER TABLE django_jobs_job SET (autovacuum_enabled = false)")
    return _rate(prepare=lambda: sql("CHECKPOINT"))


def stale_statistics():
    ballast(2000, "done", finished_at="now()")
    analyze()
    return no_statistics()


def an_old_snapshot():
    """The third drain, behind 300,000 jobs whose old versions vacuum cannot remove."""
    other = connections.create_connection("default")
    with other.cursor() as cursor:
        cursor.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        cursor.execute("SELECT 1 FROM app_plain")
        _rate(rounds=2)
        return _rate(rounds=1)


def five_ms_to_the_database():
    with slow_link(0.005) as database:
        return _rate(env={"BENCH_DATABASE": json.dumps(database)})


def eight_workers():
    # Start-up would take most of the time, so the jobs wait until all eight are there.
    ours.enqueue_many("empty", range(SIZE))
    pause("default")
    with workers([WORKER] * 8):
        time.sleep(12)
        began = time.time()
        sql("DELETE FROM django_jobs_pausedqueue")
        sql("NOTIFY django_jobs, 'default'")
        last = Job.objects.filter(pk=Job.objects.latest("pk").pk, state="done")
        wait_until(last.exists, every=0.02)
        wait_until(ours.is_empty)
        return {"Jobs a second": SIZE / (time.time() - began)}


def a_mix_of_1_ms_and_5_s_jobs():
    """8,000 of the one and 4 of the other are 28 s of work, so 7 s at best on four processes."""
    lengths = [5 if number % 1000 == 500 and number < 4000 else 0.001 for number in range(8000)]
    fill = partial(enqueue_many, map(jobs.sleeps.prepare, lengths))
    seconds = drain(ours, [[*MANAGE, "runworker", "--processes", "4", "-v", "0"]], fill)
    return {"Jobs a second": len(lengths) / seconds, "Share of the ideal, %": 700 / seconds}
