"""The jobs of the chaos run. They have the default five attempts."""

import os
import time
from functools import partial

from django_jobs import Limit, current_job, job
from django_jobs.models import Job
from tests.apps.worker.models import Tally
from tests.apps.worker.stage import note

CONCURRENCY = 2
chaotic = partial(job, backoff=0.1)
CHILDREN = 3


def work(kind, key=None, number=None, seconds=0.005):
    run = os.urandom(8).hex()
    note("start", run=run, kind=kind, key=key, number=number)
    try:
        time.sleep(seconds)
    finally:
        note("end", run=run)


@chaotic()
def plain(seconds):
    work("plain", seconds=seconds)


@chaotic(atomic=True)
def increment(name):
    Tally.add(name)


@chaotic(ordered=True, key="{key}")
def ordered(key, number):
    work("ordered", key, number)


@chaotic(unique=True, key="{key}")
def unique(key, number):
    work("unique", key, number)


@chaotic(limit=Limit("chaos:{key}", concurrency=CONCURRENCY))
def limited(key):
    work("limited", key)


@chaotic()
def link(key, number):
    work("link", key, number)


@chaotic(atomic=True)
def after_batch():
    batch = current_job().batch
    Tally.add("callbacks" if batch.done == batch.total else "early callbacks")


@chaotic()
def workflow(number):
    run = current_job()
    first = run.step("first", int, number)
    run.sleep("nap", 0.05)
    answers = run.gather("children", (child.prepare(first + n) for n in range(CHILDREN)))
    return [*answers, run.wait_for("go"), run.wait_for("go")]


@chaotic()
def child(number):
    work("child")
    return number


@chaotic(atomic=True)
def send_signal(job_id):
    Job.objects.filter(pk=job_id).signal("go", "late")
