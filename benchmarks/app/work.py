"""The three jobs that every queue runs."""

import os
import time

from benchmarks.app.models import Plain


def empty(number):
    pass


def query(number):
    Plain.objects.get(pk=1)


def stamp(sent):
    """Note when this job was sent and when it started."""
    started = time.time()
    with open(os.environ["BENCH_STAMPS"], "a") as file:
        file.write(f"{sent} {started}\n")


ALL = {"empty": empty, "query": query, "stamp": stamp}
