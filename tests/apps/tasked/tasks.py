"""As in a third-party app: it knows nothing of django_jobs, and nothing imports it at startup."""

import asyncio
import functools
import os

from django.tasks import task

from tests.apps.drivers.models import Mark


@task
def add(a, b=0):
    return a + b


@task
def echo(value):
    return value


@task(priority=5, queue_name="Mail")
def mark(text):
    Mark.objects.create(text=text)


@task(takes_context=True)
def introspect(context, text):
    result = context.task_result
    return [result.id, result.status, context.attempt, result.args, result.task.priority]


@task(takes_context=True)
async def count_marks(context, fail=False):
    await asyncio.sleep(0)
    if fail:
        raise KeyError("async")
    return [context.attempt, await Mark.objects.acount()]


@task
def broken(password=""):
    raise ValueError(f"cannot use {password}")


@task
def returns_a_set():
    return {1}


@task
def exits():
    os._exit(3)


@task(backend="immediate")
def elsewhere():
    return "ran"


def with_client(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function("client", *args)

    return wrapper


@task
@with_client
def decorated(client, text):
    return [client, text]


@task
def spoil(data, fail=False):
    data["not JSON"] = object()
    if fail:
        raise KeyError("Its own error.")
