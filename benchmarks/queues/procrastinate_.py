import inspect

import django
from django.db import connection

from benchmarks.queues import PYTHON

django.setup()
from procrastinate.contrib.django import app  # noqa: E402

from benchmarks.app import work  # noqa: E402

SIZE = 3_000
WORKERS = {f"concurrency {count}": [[*PYTHON, __name__, count]] * 2 for count in ("1", "4")}
JOBS = {kind: app.task(name=kind)(function) for kind, function in work.ALL.items()}
NAMES = {kind: list(inspect.signature(function).parameters) for kind, function in work.ALL.items()}


def _named(kind, value):
    return dict(zip(NAMES[kind], work.arguments(kind, value), strict=True))


def enqueue(kind, value):
    JOBS[kind].defer(**_named(kind, value))


def enqueue_many(kind, values):
    JOBS[kind].batch_defer(*(_named(kind, value) for value in values))


def is_empty():
    with connection.cursor() as cursor:
        cursor.execute("SELECT 1 FROM procrastinate_jobs WHERE status IN ('todo', 'doing') LIMIT 1")
        return not cursor.fetchone()


if __name__ == "__main__":
    import sys

    with app.replace_connector(app.connector.get_worker_connector()):
        app.run_worker(concurrency=int(sys.argv[1]))
