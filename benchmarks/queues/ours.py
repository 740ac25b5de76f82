import os

import django_jobs
from benchmarks.app import jobs, work
from benchmarks.queues import MANAGE
from django_jobs.models import Job

SIZE = 200_000
_quiet = [] if "BENCH_LOGGING" in os.environ else ["-v", "0"]
WORKERS = {"defaults": [[*MANAGE, "runworker", "--processes", "2", *_quiet]]}


def enqueue(kind, value):
    getattr(jobs, kind).enqueue(*work.arguments(kind, value))


def enqueue_many(kind, values):
    prepare = getattr(jobs, kind).prepare
    django_jobs.enqueue_many(prepare(*work.arguments(kind, value)) for value in values)


def is_empty():
    # In the index's order, so that asking never reads the whole table.
    jobs = Job.objects.filter(queue_name__gt="aside").order_by("queue_name", "priority_rank")
    return not any(jobs.filter(state=state).values("pk")[:1] for state in ("queued", "running"))
