import os
import time

from django_jobs import Event, current_job, job
from tests.apps.drivers.models import Mark


@job
def mark(text):
    Mark.objects.create(text=text)


@job
def announce(event: Event):
    mark(event.data["label"])


@job(ordered=True, key="{line}")
def in_line(line, text):
    mark(text)


@job
def size(value):
    return len(value)


@job(backoff=0.05)
def flaky():
    if current_job().attempt == 1:
        raise ValueError("first time")


@job(max_attempts=2, backoff=0.05)
def needs(text):
    Mark.objects.get(text=text)


@job
def parent(text):
    mark.enqueue(f"{text} child")
    mark(f"{text} parent")


@job
def again():
    again.using(run_after=60).enqueue()


@job
def waits_for(path):
    while not os.path.exists(path):
        time.sleep(0.02)


@job
def nap(seconds):
    time.sleep(seconds)


@job(external=True)
def offered(value=None, password=None):
    return value
