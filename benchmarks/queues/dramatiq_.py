import django
import dramatiq
from django.conf import settings
from dramatiq.brokers.redis import RedisBroker

from benchmarks.queues import PYTHON

django.setup()
from benchmarks.app import work  # noqa: E402

SIZE = 15_000
WORKERS = {
    f"{threads} threads": [[*PYTHON, "dramatiq", __name__, "-p", "2", "-t", threads]]
    for threads in ("2", "8")
}
broker = RedisBroker(url=settings.REDIS_URL)
dramatiq.set_broker(broker)
JOBS = {kind: dramatiq.actor(function) for kind, function in work.ALL.items()}


def enqueue(kind, value):
    JOBS[kind].send(*work.arguments(kind, value))


def enqueue_many(kind, values):
    for value in values:
        JOBS[kind].send(*work.arguments(kind, value))


def is_empty():
    return not broker.client.hlen("dramatiq:default.msgs")
