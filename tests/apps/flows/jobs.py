"""Workflows whose body a test supplies, and fixed ones for worker processes."""

import time

from django.db.models import F

from django_jobs import Fail, Limit, current_job, job
from tests.apps.flows.models import Item

bodies = {}
broken = set()


def scripted(name, **options):
    def function(label, *args):
        return bodies[label](current_job(), *args)

    function.__qualname__ = name
    return job(function, **options)


flow = scripted("flow", backoff=0)
once = scripted("once", max_attempts=1)
stubborn = scripted("stubborn", max_attempts=1000, backoff=0)
atomic = scripted("atomic", atomic=True)
ordered = scripted("ordered", ordered=True, key="all")
unique = scripted("unique", unique=True, key="all")
limited = scripted("limited", limit=Limit("flows", concurrency=1))
expiring = scripted("expiring", expires=10)


@job(max_attempts=1000, backoff=0)
async def async_flow(label, *args):
    return await bodies[label](current_job(), *args)


@job
def double(number):
    if number in broken:
        raise Fail(f"{number} is broken.")
    return number * 2


@job
def unstorable():
    return object()


@job
def echo(count=1):
    return [current_job().wait_for("go") for _ in range(count)]


@job(max_attempts=1)
def whole(count):
    run = current_job()
    run.sleep("settle", 0.05)
    factor = run.wait_for("factor", timeout=60)
    doubles = run.gather("doubles", (double.prepare(n) for n in range(count)))
    return run.call("last", double.prepare(sum(doubles) * factor))


@job(max_attempts=1)
async def whole_async(count):
    run = current_job()
    await run.sleep("settle", 0.05)
    factor = await run.wait_for("factor", timeout=60)
    doubles = await run.gather("doubles", (double.prepare(n) for n in range(count)))
    return await run.call("last", double.prepare(sum(doubles) * factor))


@job(max_attempts=1, timeout=2)
def visit_all(pause):
    for item in current_job().each("items", Item.objects.all()):
        Item.objects.filter(pk=item.pk).update(visits=F("visits") + 1)
        time.sleep(pause)
