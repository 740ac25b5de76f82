"""Workflows: beside their peers, how soon they go on, and how they grow."""

import os
import random
import statistics
import threading
import time
from importlib import import_module

from django.conf import settings
from django.db import connection, transaction

from benchmarks.app import models
from benchmarks.measuring import STAMPS, analyze, sql, wait_until, workers

# Less than 1 gives a quick look.
SCALE = float(os.environ.get("BENCH_SCALE", 1))
engine = import_module(f"benchmarks.engines.{settings.QUEUE + '_' * (settings.QUEUE != 'ours')}")
USUAL_WORKERS = next(iter(engine.WORKERS.values()))


def _scaled(size):
    return max(int(size * SCALE), 2)


def _wait_for_notes(what, count, every=0.05):
    wait_until(lambda: STAMPS.read_text().count(what) >= count, every)


def _times(what):
    lines = map(str.split, STAMPS.read_text().splitlines())
    return [float(at) for noted, at in lines if noted == what]


def _rate(kind, count, commands):
    """Workflows a second, from the first start to the last end. That includes sending signals."""
    ids = engine.start(kind, count)
    analyze()
    with workers(commands):
        if kind == "signal":
            # DBOS keeps a thread for each workflow that waits, and so cannot start them all.
            _wait_for_notes("start", 1 if settings.QUEUE == "dbos" else count)
            for workflow_id in ids:
                engine.signal(workflow_id)
        _wait_for_notes("end", count)
        seconds = max(_times("end")) - min(_times("start"))
        # Outcomes that are still on their way would run again in the next round.
        time.sleep(1)
    return count / seconds


def peers():
    engine.install()
    figures, best = {}, []
    for column, kind, size in [
        ("Five steps", "steps", 3000),
        ("One signal", "signal", 2000),
        ("Ten children", "gather", 500),
    ]:
        rates = {name: _rate(kind, _scaled(size), each) for name, each in engine.WORKERS.items()}
        best.append(max(rates, key=rates.get))
        figures[column] = rates[best[-1]]
    return figures | {"Best settings": "; ".join(best)}


def delays():
    """Milliseconds from a signal's commit until the job goes on, and until get_result() returns."""
    from benchmarks.app import workflows

    dice, committed, returned = random.Random(1), [], []

    def send(row):
        time.sleep(dice.uniform(0.03, 0.3))
        with transaction.atomic():
            transaction.on_commit(lambda: committed.append(time.time()))
            row.signal("go")
        connection.close()

    with workers(USUAL_WORKERS):
        for _ in range(_scaled(200) + 5):
            row = workflows.signal.enqueue()
            wait_until(lambda row=row: row.refresh_from_db() or row.is_waiting)
            sender = threading.Thread(target=send, args=[row])
            sender.start()
            row.get_result(timeout=30)
            returned.append(time.time())
            sender.join()
    figures, ends = {}, _times("end")
    for name, since, until in [("Signal", committed, ends), ("get_result", ends, returned)]:
        took = [1000 * (b - a) for a, b in zip(since, until, strict=True)][5:]
        figures[f"{name} p50, ms"] = statistics.median(took)
        figures[f"{name} p95"] = statistics.quantiles(took, n=20)[-1]
    return figures


def a_million_waiting():
    """The plain drain, with and without a million workflows that wait for a signal."""
    from benchmarks.cliffs import ballast, beside_a_plain_database
    from django_jobs.models.states import Reason

    def prepare():
        ballast(_scaled(1_000_000), "scheduled")
        sql(f"UPDATE django_jobs_job SET reason = {Reason.AWAITS_SIGNAL}")
        sql(
            "INSERT INTO django_jobs_step (job_id, name, name_hash, kind, state, result_json)"
            " SELECT id, 'go', md5('go'), 'signal', 'waiting', 'null' FROM django_jobs_job"
        )

    return beside_a_plain_database(prepare, rounds=5)


def growth():
    """Steps replayed, children gathered and rows looped over in a second, at two sizes."""
    from benchmarks.app import workflows

    def resume(size):
        row = workflows.resume.enqueue(size)
        wait_until(lambda: row.refresh_from_db() or row.is_waiting, every=0.1)
        began = time.time()
        row.signal("go")
        row.get_result()
        return _times("end")[-1] - began

    def run(call):
        STAMPS.write_text("")
        call.enqueue().get_result()
        return _times("end")[-1] - _times("start")[0]

    def each(size):
        sql("TRUNCATE app_plain")
        models.Plain.objects.bulk_create((models.Plain() for _ in range(size)), batch_size=10_000)
        analyze()
        return run(workflows.each.prepare())

    cases = [
        ("Resuming", resume, 1000),
        ("gather", lambda size: run(workflows.gather.prepare(size)), 10_000),
        ("each", each, 100_000),
    ]
    with workers(USUAL_WORKERS):
        return {
            f"{name}, {size:,}": size / case(size)
            for name, case, usual in cases
            for size in (_scaled(usual), _scaled(10 * usual))
        }
