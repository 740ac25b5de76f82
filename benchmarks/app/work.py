"""The three jobs that every queue runs."""

import os
import time

from benchmarks.app.models import Plain


def empty(number, text=""):
    pass


def query(number, text=""):
    Plain.objects.get(pk=1)


def stamp(sent):
    """Note when this job was sent and when it started."""
    started = time.time()
    with open(os.environ["BENCH_STAMPS"], "a") as file:
        file.write(f"{sent} {started}\n")


def arguments(kind, value):
    """A job's arguments, as people write them: a number and a text."""
    return (value,) if kind == "stamp" else (value, f"customer{value}@example.com")


ALL = {"empty": empty, "query": query, "stamp": stamp}
