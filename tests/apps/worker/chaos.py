"""The jobs of the chaos run. They have attempts to spare, since it may hit one many times."""

import os
import time
from functools import partial

from django_jobs import Limit, current_job, job
from tests.apps.worker.models import Tally
from tests.apps.worker.stage import note

CONCURRENCY = 2
hardy = partial(job, max_attempts=100, backoff=0.1)


def work(kind, key=None, number=None, seconds=0.005):
    run = os.urandom(8).hex()
    note("start", run=run, kind=kind, key=key, number=number)
    try:
        time.sleep(seconds)
    finally:
        note("end", run=run)


@hardy()
def plain(seconds):
    work("plain", seconds=seconds)


@hardy(atomic=True)
def increment(name):
    Tally.add(name)


@hardy(ordered=True, key="{key}")
def ordered(key, number):
    work("ordered", key, number)


@hardy(unique=True, key="{key}")
def unique(key, number):
    work("unique", key, number)


@hardy(limit=Limit("chaos:{key}", concurrency=CONCURRENCY))
def limited(key):
    work("limited", key)


@hardy()
def link(key, number):
    work("link", key, number)


@hardy(atomic=True)
def after_batch():
    batch = current_job().batch
    Tally.add("callbacks" if batch.done == batch.total else "early callbacks")
