"""One module for each workflow engine, all with the same four names.

install()             creates its tables
start(kind, count)    enqueues workflows "steps", "signal" or "gather", and returns their ids
signal(workflow_id)   sends one workflow its signal, in a transaction of its own
WORKERS               settings to try, each the commands for two worker processes
"""

import os
import time

from django.conf import settings

STEPS, CHILDREN = 5, 10


def note(what):
    """Every workflow notes its "start" and its "end", so that timing asks no database."""
    with open(os.environ["BENCH_STAMPS"], "a") as file:
        file.write(f"{what} {time.time()}\n")


def database_url():
    db = settings.DATABASES["default"]
    return f"postgresql://{db['USER']}@{db['HOST']}:{db['PORT']}/{db['NAME']}"
