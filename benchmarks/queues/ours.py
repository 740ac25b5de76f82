import django_jobs
from benchmarks.app import jobs
from benchmarks.queues import MANAGE
from django_jobs.models import Job

SIZE = 200_000
WORKERS = {"defaults": [[*MANAGE, "runworker", "--processes", "2", "-v", "0"]]}


def enqueue(kind, value):
    getattr(jobs, kind).enqueue(value)


def enqueue_many(kind, values):
    django_jobs.enqueue_many(map(getattr(jobs, kind).prepare, values))


def is_empty():
    # In the index's order, so that asking never reads the whole table.
    jobs = Job.objects.filter(queue_name__gt="aside").order_by("queue_name", "priority_rank")
    return not any(jobs.filter(state=state).values("pk")[:1] for state in ("queued", "running"))
