"""Timing one queue. This runs in a process of its own, on an empty database."""

import json
import os
import random
import statistics
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from django.db import connection

from tests.support.processes import Process, free_port, is_listening

STAMPS = Path(os.environ["BENCH_STAMPS"])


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


def wait_until(condition, every=0.005, timeout=300):
    deadline = time.monotonic() + timeout
    while not condition():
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


@contextmanager
def workers(commands, env=None):
    STAMPS.write_text("")
    with ExitStack() as stack:
        processes = [
            stack.enter_context(Process(command, env=os.environ | (env or {})))
            for command in commands
        ]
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


def start_delays(queue, commands, count=200):
    """The median and the 95th percentile in ms, from calling enqueue until the job starts."""
    dice, warm_up = random.Random(1), 20
    with workers(commands):
        for sent in range(1, count + warm_up + 1):
            queue.enqueue("stamp", time.time())
            if sent <= warm_up:
                wait_until(lambda sent=sent: len(stamps()) >= sent)
            time.sleep(dice.uniform(0.01, 0.04) + (1 if sent == 1 else 0))
        wait_until(lambda: len(stamps()) >= count + warm_up)
        wait_until(queue.is_empty)
    delays = [1000 * (started - sent) for sent, started in stamps()[warm_up:]]
    return statistics.median(delays), statistics.quantiles(delays, n=20)[-1]
