"""What keys, limits, one attempt and fairness cost, each beside the same jobs without them."""

import statistics
import time
from itertools import repeat

from django.db import connections

from benchmarks.app import jobs
from benchmarks.cliffs import WORKER
from benchmarks.features import _drain, _many
from benchmarks.measuring import analyze, database_cpu, sql, stamps, wait_until, workers
from django_jobs import enqueue_many

NAP = 0.005


def _beside(size, fill, plain_fill, plain_flags=()):
    """The two take turns, and each has the median of three drains."""
    pairs = [(_drain(fill()), _drain(plain_fill(), *plain_flags)) for _ in range(3)]
    rate, plain = (size / statistics.median(seconds) for seconds in zip(*pairs, strict=True))
    return {"Jobs a second": rate, "Without": plain, "Share, %": 100 * rate / plain}


def _napping(job, size, *plain_flags):
    return _beside(
        size,
        lambda: _many(job, repeat(NAP, size)),
        lambda: _many(jobs.sleeps, repeat(NAP, size)),
        plain_flags,
    )


def _querying(job, size=1500):
    """Unlike jobs that sleep, these leave the queue no idle core for its own work."""
    return _beside(size, lambda: _many(job, range(size)), lambda: _many(jobs.queries, range(size)))


def _in_groups(groups, size=150_000):
    return _beside(
        size,
        lambda: _many(jobs.fair, (number % groups for number in range(size))),
        lambda: _many(jobs.empty, range(size)),
    )


def two_places():
    return _napping(jobs.sleeps_in_two_places, 800)


def one_ordered_key():
    return _napping(jobs.sleeps_in_order, 400, "--processes", "1")


def one_attempt():
    return _napping(jobs.sleeps_once, 800)


def queries_with_one_attempt():
    return _querying(jobs.queries_once)


def queries_in_fifty_places():
    return _querying(jobs.queries_in_fifty_places)


def queries_at_a_rate():
    return _querying(jobs.queries_at_a_rate)


def queries_behind_a_breaker():
    return _querying(jobs.queries_guarded)


def ten_groups():
    return _in_groups(10)


def ten_thousand_groups():
    return _in_groups(10_000)


def a_new_tenant():
    """The longest that the first jobs of five tenants wait, behind 200,000 or more of another."""
    jobs.fair_stamp.enqueue("large", 0)
    enqueue_many(map(jobs.fair.prepare, repeat("large", 400_000)))
    analyze()
    with workers([WORKER]):
        wait_until(stamps)
        for tenant in range(5):
            jobs.fair_stamp.enqueue(tenant, time.time())
            wait_until(lambda tenant=tenant: len(stamps()) > tenant + 1)
    return {"Wait, ms": 1000 * max(started - sent for sent, started in stamps()[1:])}


def keys_behind_a_snapshot():
    """The database's CPU for unique jobs that come one by one, after 60,000 have run."""

    def cpu_for_each_job(count=300):
        enqueue_many(map(jobs.unique.prepare, range(60_000)))
        jobs.stamp.using(priority=-1).enqueue(0)
        with workers([WORKER]):
            wait_until(lambda: not sql(unfinished), every=0.2)
            analyze()
            before = database_cpu()
            for number in range(count):
                jobs.unique.enqueue(number)
                time.sleep(0.02)
            return 1000 * (database_cpu() - before) / count

    unfinished = """SELECT 1 FROM django_jobs_job
        WHERE state IN ('blocked', 'queued', 'running') ORDER BY state, queue_name LIMIT 1"""
    usual = cpu_for_each_job()
    with connections.create_connection("default").cursor() as cursor:
        cursor.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        cursor.execute("SELECT 1 FROM app_plain")
        held = cpu_for_each_job()
    return {"Database CPU, ms a job": held, "Without": usual, "Times": held / usual}
