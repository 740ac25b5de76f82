"""The same Celery tasks on `runworker` and on Celery's own worker with Redis.

BENCH_QUEUE is "celery", or "ours" together with BENCH_CELERY. BENCH_SIZE is the number of tasks.
"""

import os
import statistics
from functools import partial
from types import SimpleNamespace

from django.conf import settings

from benchmarks.measuring import drain, timed
from benchmarks.queues import celery_

SIZE = int(os.environ.get("BENCH_SIZE", "10000"))


def _on_runworker():
    from benchmarks.queues import ours

    return SimpleNamespace(WORKERS=ours.WORKERS, is_empty=ours.is_empty, enqueue=celery_.enqueue)


def drains(rounds=3):
    queue = _on_runworker() if settings.QUEUE == "ours" else celery_
    figures = {}
    for kind, title in {"empty": "Drain, empty", "query": "Drain, ORM query"}.items():
        fill = partial(celery_.enqueue_many, kind, range(SIZE))
        figures[title] = max(
            SIZE / statistics.median(drain(queue, commands, fill) for _ in range(rounds))
            for commands in queue.WORKERS.values()
        )
    return figures | {"delay()": SIZE / timed(celery_.enqueue_many, "empty", range(SIZE))}
