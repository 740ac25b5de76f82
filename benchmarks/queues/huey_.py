import django
from django.conf import settings
from huey import RedisHuey

from benchmarks.queues import PYTHON

django.setup()
from benchmarks.app import work  # noqa: E402

SIZE = 15_000
_consumer = [*PYTHON, "huey.bin.huey_consumer", f"{__name__}.huey", "-q"]
WORKERS = {
    "2 processes": [[*_consumer, "-k", "process", "-w", "2"]],
    "2 consumers of 4 threads": [[*_consumer, "-w", "4"]] * 2,
}
huey = RedisHuey(url=settings.REDIS_URL, results=False)
JOBS = {kind: huey.task()(function) for kind, function in work.ALL.items()}


def enqueue(kind, value):
    JOBS[kind](*work.arguments(kind, value))


def enqueue_many(kind, values):
    JOBS[kind].map(work.arguments(kind, value) for value in values)


def is_empty():
    return not huey.pending_count()
