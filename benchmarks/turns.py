"""Our drains beside PgQueuer's and the bare job. They take turns, so all meet the same machine."""

import statistics
from collections import defaultdict
from functools import partial
from types import SimpleNamespace

from benchmarks.measuring import drain, timed
from benchmarks.queues import django_tasks, ours, pgq
from benchmarks.side_by_side import bare_queries

ROUNDS = 5
OUR_WORKER = ours.WORKERS["defaults"]
tasks = SimpleNamespace(
    enqueue=django_tasks.enqueue, enqueue_many=django_tasks.enqueue_many, is_empty=ours.is_empty
)


def _rates(kind, contenders, limit=None):
    """The median rates of draining and of enqueueing. A contender is a queue, workers and size."""
    drains, enqueues = defaultdict(list), defaultdict(list)

    def fill(name, queue, size):
        enqueues[name].append(size / timed(queue.enqueue_many, kind, range(size)))

    for _ in range(ROUNDS):
        for name, (queue, commands, size) in contenders.items():
            env = {"BENCH_QUEUE": "pgq"} if queue is pgq else None
            seconds = drain(queue, commands, partial(fill, name, queue, size), env=env)
            drains[name].append(size / seconds)
        if limit:
            drains["Bare"].append(limit())
    return [{n: statistics.median(each) for n, each in r.items()} for r in (drains, enqueues)]


def _pgqueuer(size):
    pgq.is_empty()
    return {label: (pgq, commands, size) for label, commands in pgq.WORKERS.items()}


def _beside_pgqueuer(rates):
    best = max(pgq.WORKERS, key=rates.get)
    return {"django_jobs": rates["ours"], "PgQueuer": rates[best], "Its best": best}


def empty():
    drains, enqueues = _rates("empty", {"ours": (ours, OUR_WORKER, 200_000), **_pgqueuer(100_000)})
    bulk = {"Enqueue many": enqueues["ours"], "PgQueuer's": max(map(enqueues.get, pgq.WORKERS))}
    return _beside_pgqueuer(drains) | bulk


def query():
    contenders = {"ours": (ours, OUR_WORKER, 30_000), "task": (tasks, OUR_WORKER, 15_000)}
    drains, _ = _rates("query", contenders | _pgqueuer(15_000), bare_queries)
    return _beside_pgqueuer(drains) | {"@task": drains["task"], "Bare job": drains["Bare"]}
