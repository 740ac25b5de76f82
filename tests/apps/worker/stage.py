"""How jobs and tests signal each other: through files, which no outage or rollback can undo."""

import json
import os
import time
from pathlib import Path
from types import SimpleNamespace

from django_jobs import current_job


def directory():
    return Path(os.environ["JOBS_TEST_STAGE"])


def note(what, **details):
    job = current_job()
    line = {"what": what, "id": job.id, "attempt": job.attempt, "pid": os.getpid(), **details}
    with (directory() / "notes").open("a") as file:
        file.write(json.dumps(line | {"at": time.monotonic()}) + "\n")


def notes(what, row=None):
    """What all jobs have noted under this word, or one job."""
    lines = (directory() / "notes").read_text().split("\n")[:-1]
    found = (SimpleNamespace(**json.loads(line)) for line in lines)
    return [one for one in found if one.what == what and (row is None or one.id == row.id)]


def cue(name="go"):
    (directory() / name).touch()


def is_cued(name="go"):
    return (directory() / name).exists()


def await_cue(name="go"):
    while not is_cued(name):
        time.sleep(0.02)
