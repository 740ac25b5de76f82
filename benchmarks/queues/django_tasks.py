"""django-ox, django-tasks-db and dj-queue, which are all backends of django.tasks."""

from django.apps import apps
from django.conf import settings
from django.db import transaction
from django.tasks import default_task_backend, task

from benchmarks.app import work
from benchmarks.queues import MANAGE


@task
def empty(number):
    work.empty(number)


@task
def query(number):
    work.query(number)


@task
def stamp(sent):
    work.stamp(sent)


SIZE = 3_000
JOBS = {"empty": empty, "query": query, "stamp": stamp}
_often = ["--interval", "0.05", "-v", "0"]
WORKERS = {
    "ox": {
        f"concurrency {n}": [
            [*MANAGE, "ox_worker", "--processes", "2", "--concurrency", n, *_often]
        ]
        for n in ("1", "4")
    },
    "tasks_db": {"2 workers": [[*MANAGE, "db_worker", "--no-startup-delay", *_often]] * 2},
    "djqueue": {
        f"{n} threads": [["env", f"BENCH_THREADS={n}", *MANAGE, "dj_queue", "-v", "0"]]
        for n in ("3", "16")
    },
}.get(settings.QUEUE)


def enqueue(kind, value):
    JOBS[kind].enqueue(value)


def enqueue_many(kind, values):
    if settings.QUEUE == "ox":
        default_task_backend.enqueue_many(JOBS[kind], [([value], {}) for value in values])
    elif settings.QUEUE == "djqueue":
        default_task_backend.enqueue_all([(JOBS[kind], [value], {}) for value in values])
    else:
        with transaction.atomic():
            for value in values:
                JOBS[kind].enqueue(value)


def is_empty():
    if settings.QUEUE == "djqueue":
        tables = [apps.get_model("dj_queue", f"{name}Execution") for name in ("Ready", "Claimed")]
        return not any(model.objects.exists() for model in tables)
    label = "django_ox.OxTask" if settings.QUEUE == "ox" else "django_tasks_database.DBTaskResult"
    return not apps.get_model(label).objects.filter(status__in=["READY", "RUNNING"]).exists()
