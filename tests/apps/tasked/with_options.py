from django.tasks import task

from django_jobs import Snooze
from tests.apps.drivers.models import Mark


@task(takes_context=True, max_attempts=3, backoff=10)
def third_time(context):
    if context.attempt < 3:
        raise ValueError(context.attempt)
    return len(context.task_result.errors)


@task(timeout=30, unique=True)
def only_a_timeout():
    pass


@task(atomic=True)
def snoozes():
    raise Snooze(60)


@task(atomic=True)
def atomic_mark():
    Mark.objects.create()
