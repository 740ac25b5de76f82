import json
import os
import time

from celery import Task, shared_task, signals
from celery.exceptions import Ignore, SoftTimeLimitExceeded
from django.conf import settings
from django.db import connection
from django.db.backends.signals import connection_created
from django.dispatch import receiver

NOTES = settings.DIRECTORY / "notes"
started_in = []
connections_made = []


def notes(topic):
    lines = NOTES.read_text().splitlines() if NOTES.exists() else []
    return [value for name, value in map(json.loads, lines) if name == topic]


@shared_task
def note(topic, value):
    with NOTES.open("a") as file:
        file.write(json.dumps([topic, value]) + "\n")


@signals.worker_process_init.connect
def process_started(**kwargs):
    started_in.append(os.getpid())


@signals.worker_process_shutdown.connect
def process_ended(**kwargs):
    note("process", "shutdown")


@signals.task_prerun.connect
@signals.task_postrun.connect
@signals.task_success.connect
@signals.task_retry.connect
@signals.task_failure.connect
@signals.task_revoked.connect
def heard(signal, sender, **kwargs):
    note(f"signals of {sender.name}", signal.name)


class Observed(Task):
    def __call__(self, *args, **kwargs):
        # Celery sends a retry before it stores the state RETRY. If the retry ended first, that
        # state would overwrite its result.
        while sum(seen.startswith("on_retry") for seen in notes(self.name)) < self.request.retries:
            time.sleep(0.01)
        note(self.name, f"call {self.request.retries}")
        return super().__call__(*args, **kwargs)

    def on_retry(self, error, *args):
        note(self.name, f"on_retry {error!r}")

    def on_success(self, value, *args):
        note(self.name, f"on_success {value!r}")

    def on_failure(self, error, *args):
        note(self.name, f"on_failure {type(error).__name__}")


@shared_task
def add(a, b):
    return a + b


@shared_task
def total(numbers):
    return sum(numbers)


@shared_task
def fail(*args, password=""):
    raise ValueError(f"no {password}")


@shared_task
def errback(request, error, traceback):
    note(f"errback of {request.id}", type(error).__name__)


@shared_task(bind=True)
def routed(self):
    request = self.request
    return {
        "queue": request.delivery_info["routing_key"],
        "tenant": request.headers["tenant"],
        "is_eager": request.is_eager,
        "is_root": request.root_id == request.id,
        "process_was_started": started_in == [os.getpid()],
    }


@shared_task(bind=True, base=Observed)
def retries(self, left):
    if left:
        raise self.retry(args=[left - 1], exc=KeyError(left), countdown=0.05)
    return self.request.retries


@shared_task(base=Observed, autoretry_for=[OSError], max_retries=2, default_retry_delay=0)
def gives_up():
    raise OSError("down")


@shared_task(bind=True)
def replaced(self):
    return self.replace(add.s(1, 1))


@shared_task(bind=True)
def ignores(self):
    self.update_state(state="SUCCESS", meta="by hand")
    raise Ignore


@shared_task
def waits_for_another():
    return add.delay(1, 1).get()


@shared_task
def now():
    return time.time()


@shared_task(rate_limit="60/m")
def limited():
    return time.time()


@shared_task
def expired():
    pass


@shared_task(soft_time_limit=0.1)
def soft():
    try:
        time.sleep(60)
    except SoftTimeLimitExceeded:
        return "cleaned up"


@shared_task(base=Observed, acks_late=True)
def hangs():
    time.sleep(60)


@shared_task
def crashes():
    note("crashes", "ran")
    os._exit(3)


@shared_task(acks_late=True, reject_on_worker_lost=True)
def crashes_once():
    note("crashes once", "ran")
    return len(notes("crashes once")) > 1 or os._exit(3)


@shared_task
def stays():
    note("stays", "started")
    time.sleep(60)


@shared_task(ignore_result=True)
def queries():
    connection.cursor().execute("SELECT 1")
    note("connections", len(connections_made))


@receiver(connection_created)
def connected(**kwargs):
    connections_made.append(1)
