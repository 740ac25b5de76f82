"""The backends of django.tasks: ours, django-ox, django-tasks-db and dj-queue."""

from importlib import import_module

from django.apps import apps
from django.conf import settings
from django.db import transaction
from django.tasks import default_task_backend, task

from benchmarks.app import work
from benchmarks.queues import MANAGE


@task
def empty(number, text=""):
    work.empty(number, text)


@task
def query(number, text=""):
    work.query(number, text)


@task
def stamp(sent):
    work.stamp(sent)


SIZE = 20_000 if settings.QUEUE == "our_tasks" else 3_000
JOBS = {"empty": empty, "query": query, "stamp": stamp}
_often = ["--interval", "0.05", "-v", "0"]
WORKERS = {
    "our_tasks": {"defaults": [[*MANAGE, "runworker", "--processes", "2", "-v", "0"]]},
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
    JOBS[kind].enqueue(*work.arguments(kind, value))


def enqueue_many(kind, values):
    every = [list(work.arguments(kind, value)) for value in values]
    if settings.QUEUE == "ox":
        default_task_backend.enqueue_many(JOBS[kind], [(args, {}) for args in every])
    elif settings.QUEUE == "djqueue":
        default_task_backend.enqueue_all([(JOBS[kind], args, {}) for args in every])
    else:
        with transaction.atomic():
            for args in every:
                JOBS[kind].enqueue(*args)


def is_empty():
    if settings.QUEUE == "our_tasks":
        return import_module("benchmarks.queues.ours").is_empty()
    if settings.QUEUE == "djqueue":
        tables = [apps.get_model("dj_queue", f"{name}Execution") for name in ("Ready", "Claimed")]
        return not any(model.objects.exists() for model in tables)
    label = "django_ox.OxTask" if settings.QUEUE == "ox" else "django_tasks_database.DBTaskResult"
    return not apps.get_model(label).objects.filter(status__in=["READY", "RUNNING"]).exists()
