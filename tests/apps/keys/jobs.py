"""Jobs that do what their `label` is planned to do, and jobs that time themselves."""

import os
import time
from contextlib import contextmanager
from contextvars import ContextVar

from django_jobs import Event, Fail, Limit, Snooze, current_job, job

ran = []
tenant = ContextVar("tenant", default=None)


class Tenant:
    scoped = True

    def capture(self):
        return tenant.get()

    @contextmanager
    def restore(self, value):
        token = tenant.set(value)
        try:
            yield
        finally:
            tenant.reset(token)


# For a label, what its next attempts do before one succeeds: raise an exception, or call something.
plans = {}


def act(label):
    ran.append(label)
    if plans.get(label):
        step = plans[label].pop(0)
        if isinstance(step, Fail | Snooze | ValueError):
            raise step
        step()


def acting(name, **options):
    def function(label=None, key=1):
        act(label)

    function.__qualname__ = name
    return job(function, **options)


plain = acting("plain")
unique = acting("unique", unique=True, key="{key}")
debounced = acting("debounced", debounce=30, key="{key}")
ordered = acting("ordered", ordered=True, key="{key}")
once = acting("once", once_per=3600, key="{key}")
pair = acting("pair", limit=Limit("pair:{key}", concurrency=2))
also_pair = acting("also_pair", limit=Limit(" pair:{ key } ", concurrency=2))
metered = acting("metered", limit=Limit("metered", rate="3/m"))
generous = acting("generous", limit=Limit("generous", rate="300/h"))
ordered_alone = acting(
    "ordered_alone", ordered=True, key="{key}", limit=Limit("alone", concurrency=1)
)
unique_alone = acting("unique_alone", unique=True, key="{key}", limit=Limit("alone", concurrency=1))
expiring = acting("expiring", ordered=True, key="{key}", expires=60)
guarded = acting("guarded", limit=Limit("guarded:{key}", breaker=3), backoff=1)
guarded_expiring = acting("guarded_expiring", limit=guarded.options.limit, expires=60)
guarded_once = acting("guarded_once", limit=guarded.options.limit, max_attempts=1)
fair = acting("fair", fair_by="{key}")
fair_alone = acting("fair_alone", fair_by="{key}", limit=Limit("alone", concurrency=1))
fair_metered = acting("fair_metered", fair_by="{key}", limit=metered.options.limit)
roomy = acting("roomy", limit=Limit("roomy", concurrency=20))
ordered_roomy = acting("ordered_roomy", ordered=True, key="{key}", limit=roomy.options.limit)
held = acting("held", limit=Limit("held:{key}", concurrency=5))
held_atomic = acting("held_atomic", limit=held.options.limit, atomic=True)
handled = acting("handled", on_failure=unique)


@job(unique=True)
def whole(a, b=0, **more):
    ran.append((a, b, more))


@job(unique=True, key="{a}{b}")
def joined(a, b=""):
    pass


@job(unique=True, key="{key}")
def stepping(label, key=1):
    act(current_job().step("first", lambda: label))


@job(unique=True)
def reindex(event: Event):
    ran.append((event.action, event.changes))


@job(limit=Limit("to:{email}", concurrency=1), fair_by="{tenant_id}")
def greet(event: Event):
    pass


@job(debounce=30, key="all")
def recount(event: Event):
    ran.append((event.action, event.pk, event.changes))


@job(limit=held.options.limit)
async def hold_from_async(key):
    if current_job().attempt == 1:
        held.options.limit.hold(120, key=key)
        raise ValueError


@job(limit=Limit("api", breaker=10))
def call_api(path):
    """Notes its call in a file, and fails unless a file beside that says that the API is up."""
    with open(path, "a") as calls:
        calls.write(".")
    if not os.path.exists(f"{path}.up"):
        raise ConnectionError("The API is down.")


@job(ordered=True, limit=Limit("crm:{tenant_id}", concurrency=1))
def push_change(event: Event):
    act(event.data["stage"])


@job
def callback(label):
    batch = current_job().batch
    ran.append((label, batch.done, batch.failed, batch.cancelled))


def timing(name, **options):
    def function(key=1, seconds=0.0):
        start = time.monotonic()
        time.sleep(seconds)
        return start, time.monotonic()

    function.__qualname__ = name
    return job(function, **options)


timed = timing("timed")
timed_atomic = timing("timed_atomic", atomic=True)
timed_unique = timing("timed_unique", unique=True, key="{key}")
timed_ordered = timing("timed_ordered", ordered=True, key="{key}")
timed_pair = timing("timed_pair", limit=Limit("timed:{key}", concurrency=2))
timed_twenty = timing("timed_twenty", limit=Limit("twenty:{key}", concurrency=20))
timed_fair = timing("timed_fair", fair_by="{key}")
timed_rate = timing("timed_rate", limit=Limit("timed", rate="10/s"))


@job(ordered=True, key="all", max_attempts=1, timeout=1)
def holder(ending):
    if ending == "exit":
        os._exit(1)
    if ending == "hang":
        time.sleep(60)
