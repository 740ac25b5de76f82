import logging
from dataclasses import dataclass

from django.db import transaction

from django_jobs import Event, Fail, Limit, Retry, Snooze, current_job, job

logger = logging.getLogger("shop")

seen = []


@dataclass(frozen=True)
class Declined(Exception):
    code: int


ERRORS = {
    "connection": ConnectionError("no route"),
    "reset": ConnectionResetError("reset"),
    "value": ValueError("bad value"),
}


def act(what):
    """Each job below does what its argument says."""
    if what in ERRORS:
        raise type(ERRORS[what])(*ERRORS[what].args)
    if what == "fail":
        raise Fail("No.")
    if what == "frozen":
        raise Declined(51)
    if what == "snooze":
        raise Snooze(60)
    if what == "retry":
        raise Retry(after=300) from ValueError("too early")
    if what == "retry at once":
        raise Retry(after=0)
    if what == "retry as usual":
        raise Retry
    if what == "log":
        logger.warning("Working.")
    seen.append(what)


@job(max_attempts=2, backoff=30)
def plain(what="", **more):
    act(what)
    run = current_job()
    return [run.name, run.queue_name, run.meta]


@job(max_attempts=1)
async def coroutine(what=""):
    act(what)


@job(atomic=True)
def atomic(what=""):
    transaction.on_commit(lambda: seen.append("committed"))


@job(retry_on=ConnectionError, give_up_on=ConnectionResetError, max_attempts=2, backoff=30)
def choosy(what):
    act(what)


@job(give_up_on=Declined)
def charge():
    act("frozen")


@job(max_attempts=1)
def log_in(account, password):
    error = PermissionError(f"{password} and {account.api_key} were refused")
    error.request = {"password": password}
    raise error


@job(max_attempts=2, backoff=0, limit=Limit("hooked", breaker=1))
def behind_breaker():
    act("value")


@job(max_attempts=2, backoff=0, limit=Limit("hooked, patient", breaker=50))
def behind_patient_breaker():
    act("value")


@job
def welcome(event: Event):
    pass


@job
def parent():
    current_job().gather("all", [plain.prepare()])


@job
def track(ended):
    seen.append((ended.pk, ended.state))


@job
def track_and_tell(ended):
    plain.enqueue()


@job(on_end=track, max_attempts=2, backoff=0)
def tracked(what=""):
    act(what)


@job(on_end=track, atomic=True)
def tracked_atomic():
    pass


@job(on_end=track, on_failure=track)
def tracked_twice():
    act("fail")


@job
def go_on(ended):
    if ended.args[0]:
        page.enqueue(ended.args[0] - 1)


@job(on_end=go_on)
def page(left):
    seen.append(left)


@job(on_end="tests.apps.hooked.jobs.pong")
def ping(ended=None):
    pass


@job(on_end=ping)
def pong(ended):
    pass
