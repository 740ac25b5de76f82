import django
import redis
from django.apps import apps
from django.conf import settings

from benchmarks.celery import app
from benchmarks.queues import PYTHON

if not apps.ready:
    django.setup()
from benchmarks.app import work

SIZE = 6_000
_worker = [*PYTHON, "celery", "-A", __name__, "worker", "-l", "error"]
_worker += ["--without-gossip", "--without-mingle", "--without-heartbeat"]
WORKERS = {
    "prefork": [[*_worker, "-c", "2", "--prefetch-multiplier", "64"]],
    "2 solo workers": [[*_worker, "-P", "solo", "-n", name] for name in "ab"],
}
client = redis.Redis.from_url(settings.REDIS_URL)
JOBS = {kind: app.task(function, name=f"tasks.{kind}") for kind, function in work.ALL.items()}


def enqueue(kind, value):
    JOBS[kind].delay(*work.arguments(kind, value))


def enqueue_many(kind, values, broker=None):
    with app.connection_for_write(broker) as connection:
        producer = app.amqp.Producer(connection, auto_declare=False)
        for value in values:
            JOBS[kind].apply_async(work.arguments(kind, value), producer=producer)


def is_empty():
    return not client.llen("celery") and not client.hlen("unacked")
