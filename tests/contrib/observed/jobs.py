import asyncio
import logging
import os
import threading
import time

import sentry_sdk

from django_jobs import Limit, Snooze, current_job, job

logger = logging.getLogger("shop")
logger.setLevel(logging.INFO)


def span(name):
    if hasattr(sentry_sdk, "start_transaction"):
        return sentry_sdk.start_span(op="test", name=name)
    return sentry_sdk.start_span(name=name)


@job
def leaves_traces():
    sentry_sdk.set_user({"id": "ada"})
    sentry_sdk.set_tag("left", "behind")
    logger.info("A breadcrumb of another job.")


@job(max_attempts=3, backoff=0)
def fails():
    amount = 12
    logger.info("Attempt %s.", current_job().attempt)
    raise ValueError(f"cannot pay {amount}")


@job(backoff=0, retry_on=KeyError, timeout=0.2)
def recovers_from_a_timeout():
    if current_job().attempt == 1:
        time.sleep(60)


@job(max_attempts=2, backoff=0, limit=Limit("observed", breaker=50))
def behind_breaker():
    raise ConnectionError("no route")


@job
def snoozes():
    raise Snooze(3600)


@job(max_attempts=2)
def crashes():
    os._exit(7)


@job(max_attempts=1, timeout=0.2)
async def times_out():
    await asyncio.sleep(60)


@job(max_attempts=1)
def leaks(password):
    part = password[:-1]
    logger.info("Trying %s.", password, extra={"body": bytearray(password.encode())})
    sentry_sdk.set_context("request", {"url": f"/hooks/{password}"})
    with span(f"GET /hooks/{password}"):
        sentry_sdk.capture_message(f"Slow answer for {password}", level="warning")
    thread = threading.Thread(target=sentry_sdk.capture_message, args=[password, "warning"])
    thread.start()
    thread.join()
    raise ValueError(f"{password} is wrong") from KeyError(len(part))


@job
def hook(ended):
    pass


@job(on_end=hook)
def member():
    pass


@job
def link():
    pass


@job
def callback():
    pass


@job
def child():
    pass


@job
def workflow():
    current_job().call("one", child.prepare())


@job(max_attempts=2)
def is_lost():
    pass


@job(max_attempts=1)
def unreadable():
    pass
