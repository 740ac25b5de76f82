"""Timing one queue. This runs in a process of its own, on an empty database."""

import json
import os
import random
import statistics
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
from django.db import connection

from tests.support.processes import Process, free_port, is_listening

STAMPS = Path(os.environ["BENCH_STAMPS"])

_running = []


def timed(function, *args):
    began = time.perf_counter()
    function(*args)
    return time.perf_counter() - began


def rate_of_loop(function, count, rounds=5):
    """Calls a second, in the median round."""

    def loop():
        for number in range(count):
            function(number)

    return count / statistics.median(timed(loop) for _ in range(rounds))


def wait_until(condition, every=0.005, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        if any(process.returncode for process in _running):
            raise RuntimeError("A worker has failed.")
        if time.monotonic() > deadline:
            raise TimeoutError("The queue did not finish.")
        time.sleep(every)


def stamps():
    return [tuple(map(float, line.split())) for line in STAMPS.read_text().splitlines()]


def sql(statement):
    with connection.cursor() as cursor:
        cursor.execute(statement)
        return cursor.fetchall() if cursor.description else None


def analyze():
    if connection.vendor == "postgresql":
        sql("VACUUM ANALYZE")
        sql("CHECKPOINT")


def truncate(*tables):
    for table in tables:
        sql(f"{'DELETE FROM' if connection.vendor == 'sqlite' else 'TRUNCATE'} {table}")


def database_cpu():
    """The seconds that PostgreSQL's processes have used, including those that have ended."""
    [(pid,)] = sql("SELECT pg_backend_pid()")
    server = psutil.Process(pid).parent()
    return sum(sum(each.cpu_times()[:4]) for each in [server, *server.children()])


@contextmanager
def workers(commands, env=None):
    STAMPS.write_text("")
    with ExitStack() as stack:
        processes = [
            stack.enter_context(Process(command, env=os.environ | (env or {})))
            for command in commands
        ]
        _running.extend(processes)
        stack.callback(_running.__delitem__, slice(-len(processes), None))
        yield processes


@contextmanager
def slow_link(round_trip):
    """The database's settings, behind a proxy that adds so many seconds to each round trip."""
    database, port = json.loads(os.environ["BENCH_DATABASE"]), free_port()
    arguments = map(str, (port, database["PORT"], round_trip / 2))
    with workers([[sys.executable, "-m", "benchmarks.slow_link", *arguments]]):
        wait_until(lambda: is_listening(port))
        yield database | {"PORT": port}


def drain(queue, commands, fill, prepare=analyze, env=None):
    """Seconds from the first job's start until the last outcome is recorded."""
    queue.enqueue("stamp", 0)
    fill()
    queue.enqueue("stamp", 0)
    prepare()
    with workers(commands, env):
        # Watching a file costs the database nothing until the last job has run.
        wait_until(lambda: len(stamps()) >= 2, every=0.02)
        wait_until(queue.is_empty)
        return time.time() - min(started for _, started in stamps())


def start_delays(queues, commands, count=200):
    """For each queue, the median and the 95th percentile in ms, from enqueue until the job starts.

    Several queues take turns, since how quickly an idle machine wakes changes by the minute.
    """
    dice, warm_up, turns = random.Random(1), 20, {}
    with workers(commands):
        for sent, queue in enumerate(queues * (warm_up + count), 1):
            queue.enqueue("stamp", now := time.time())
            if sent <= warm_up * len(queues):
                wait_until(lambda sent=sent: len(stamps()) >= sent)
            else:
                turns[now] = queue
            time.sleep(dice.uniform(0.01, 0.04) + (1 if sent == 1 else 0))
        wait_until(lambda: len(stamps()) >= sent and all(queue.is_empty() for queue in queues))
    delays = [[1000 * (at - sent) for sent, at in stamps() if turns.get(sent) is q] for q in queues]
    return [(statistics.median(each), statistics.quantiles(each, n=20)[-1]) for each in delays]
