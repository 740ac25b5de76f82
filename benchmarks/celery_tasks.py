"""The same Celery tasks on `runworker` and on Celery's own worker with Redis, taking turns."""

import statistics
from collections import defaultdict
from functools import partial
from types import SimpleNamespace

from django.conf import settings

from benchmarks.measuring import drain, timed
from benchmarks.queues import celery_, ours

ROUNDS = 5
SIZE = 20_000
ON_REDIS = {"BENCH_QUEUE": "celery", "BENCH_CELERY": ""}


def _queue(broker, is_empty):
    send = partial(celery_.enqueue_many, broker=broker)
    return SimpleNamespace(
        send=send, enqueue=lambda kind, value: send(kind, [value]), is_empty=is_empty
    )


def _rates(kind):
    on_ours = _queue(settings.CELERY_BROKER_URL, ours.is_empty)
    on_redis = _queue(settings.REDIS_URL, celery_.is_empty)
    contenders = {"runworker": (on_ours, ours.WORKERS["defaults"], None)} | {
        label: (on_redis, commands, ON_REDIS) for label, commands in celery_.WORKERS.items()
    }
    drains, sends = defaultdict(list), defaultdict(list)

    def fill(name, queue):
        sends[name].append(SIZE / timed(queue.send, kind, range(SIZE)))

    for _ in range(ROUNDS):
        for name, (queue, commands, env) in contenders.items():
            drains[name].append(SIZE / drain(queue, commands, partial(fill, name, queue), env=env))
    rates = {name: statistics.median(each) for name, each in drains.items()}
    best = max(celery_.WORKERS, key=rates.get)
    return {
        "runworker": rates["runworker"],
        "Celery on Redis": rates[best],
        "Its best": best,
        "Sent to runworker": statistics.median(sends["runworker"]),
        "Sent to Redis": statistics.median(sends[best]),
    }


empty, query = partial(_rates, "empty"), partial(_rates, "query")
