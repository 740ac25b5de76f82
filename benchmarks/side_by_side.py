"""What is measured on every queue, and the limits that the machine sets."""

import multiprocessing
import statistics
import sys
import time
from functools import partial
from importlib import import_module

import psutil
from django.conf import settings
from django.db import connection

from benchmarks.app import work
from benchmarks.measuring import (
    drain,
    rate_of_loop,
    sql,
    start_delays,
    timed,
    wait_until,
    workers,
)
from benchmarks.queues import MANAGE

MODULES = {"ours": "ours", "pgq": "pgq"} | dict.fromkeys(
    ["our_tasks", "ox", "tasks_db", "djqueue"], "django_tasks"
)
queue = import_module(f"benchmarks.queues.{MODULES.get(settings.QUEUE, settings.QUEUE + '_')}")


def _best_drain(kind, size, rounds):
    """The best rate over the worker settings, those settings, and the rates of enqueueing."""
    rates, enqueues = {}, []

    def fill():
        enqueues.append(size / timed(queue.enqueue_many, kind, range(size)))

    for label, commands in queue.WORKERS.items():
        seconds = statistics.median(drain(queue, commands, fill) for _ in range(rounds))
        rates[label] = size / seconds
    best = max(rates, key=rates.get)
    return rates[best], best, enqueues


def peers():
    rounds = 3 if queue.SIZE >= 100_000 else 1
    # These two come first, while no drain has left work for the database's vacuum.
    queue.is_empty()
    median, slow = min(
        statistics.median_low(start_delays([queue], commands)[0] for _ in range(rounds))
        for commands in queue.WORKERS.values()
    )
    enqueue_one = []

    def enqueue_singly():
        enqueue_one.append(rate_of_loop(partial(queue.enqueue, "empty"), 300, rounds=9))

    drain(queue, next(iter(queue.WORKERS.values())), enqueue_singly)
    empty, best, enqueues = _best_drain("empty", queue.SIZE, rounds)
    query, best_for_query, _ = _best_drain("query", min(queue.SIZE, 30_000), rounds)
    return {
        "Enqueue one": enqueue_one[0],
        "Enqueue many": statistics.median(enqueues),
        "Drain, empty": empty,
        "Drain, ORM query": query,
        "Delay p50, ms": median,
        "Delay p95, ms": slow,
        "Best settings: empty; query": f"{best}; {best_for_query}",
    }


def delay_beside_pgqueuer():
    from benchmarks.queues import pgq

    pgq.is_empty()
    commands = [command for each in (queue, pgq) for command in next(iter(each.WORKERS.values()))]
    ours, theirs = start_delays([queue, pgq], commands, count=1000)
    names = ["django_jobs p50, ms", "django_jobs p95", "PgQueuer p50", "PgQueuer p95"]
    return dict(zip(names, ours + theirs, strict=True))


def drain_only():
    rate, best, _ = _best_drain("empty", min(queue.SIZE, 60_000), 1)
    return {"Drain, empty": rate, "Best settings": best}


def bare_queries():
    """The rate of the query job in two plain loops, with no queue."""
    connection.close()
    with multiprocessing.get_context("fork").Pool(2) as pool:
        return sum(pool.starmap(rate_of_loop, [(work.query, 2000)] * 2, chunksize=1))


def limits():
    insert = (
        "INSERT INTO django_jobs_job (name, queue_name, payload, state, enqueued_at, run_after)"
        " SELECT 'benchmarks.app.work.empty', 'default', %s, 'queued', now(), now()"
    )

    def insert_one(number):
        with connection.cursor() as cursor:
            cursor.execute(f"{insert} RETURNING id", [f"[[{number}],{{}}]"])
            cursor.fetchone()

    many = insert % "'[[' || n || '],{}]'" + " FROM generate_series(1, 200000) AS n"
    return {
        "Drain, ORM query": bare_queries(),
        "Enqueue one": rate_of_loop(insert_one, 300, rounds=9),
        "Enqueue many": 200_000 / timed(sql, many),
    }


def memory():
    """Resident megabytes when idle, after one job, and how soon a new worker has run it."""
    script = "import django, time; django.setup(); from django.db import connection as c; "
    script += "c.ensure_connection(); print('ready', flush=True); time.sleep(60)"
    with workers([[sys.executable, "-c", script]], {"BENCH_QUEUE": "none"}) as (bare,):
        bare.wait_for_output("ready")
        baseline = psutil.Process(bare.pid).memory_info().rss
    queue.enqueue("query", 0)
    with workers([[*MANAGE, "runworker", "--processes", "2"]]) as (worker,):
        start_up = timed(wait_until, lambda: " done in " in worker.output)
        time.sleep(3)
        supervisor = psutil.Process(worker.pid).memory_info().rss
        child = max(process.memory_info().rss for process in worker.children())
    sizes = {"Bare Django": baseline, "Supervisor": supervisor, "Child": child}
    figures = {f"{name}, MB": size / 2**20 for name, size in sizes.items()}
    return figures | {"Start to first job, s": start_up}
