"""Tasks for the tests that run in their own process."""

from dataclasses import dataclass

from celery import Celery
from celery.exceptions import Reject
from django.db import transaction
from django.utils import translation
from kombu import Exchange, Queue
from kombu.common import Broadcast

from django_jobs import current_job
from django_jobs.store.outcomes import Kind, Outcome

app = Celery("tests", broker="django-jobs://", backend="cache+memory://", fixups=[])
app.conf.update(
    accept_content=["json", "pickle"],
    task_queues=[
        Queue("celery"),
        Queue("feeds", Exchange("topics", type="topic"), routing_key="feed.#"),
        Broadcast("everyone"),
    ],
)


@dataclass
class Login:
    user: str
    password: str


@app.task(name="celery_tests.echo")
def echo(value=None, password=None):
    return value


@app.task(name="celery_tests.sign_in", serializer="pickle")
def sign_in(login):
    raise PermissionError(f"{login.password} is wrong for {type(login).__name__}")


@app.task(name="celery_tests.flaky", bind=True, max_retries=2)
def flaky(self, **options):
    with transaction.atomic():
        raise self.retry(exc=ConnectionError(f"try {self.request.retries}"), **options)


@app.task(name="celery_tests.goes_on", bind=True)
def goes_on(self):
    if not self.request.retries:
        self.retry(countdown=0, throw=False)


@app.task(name="celery_tests.rejects", acks_late=True)
def rejects(requeue):
    raise Reject("not now", requeue=requeue)


@app.task(name="celery_tests.language")
def language():
    return translation.get_language()


@app.task(name="celery_tests.looks_up", throws=(LookupError,))
def looks_up(password, is_expected=True):
    raise (KeyError if is_expected else ValueError)(password)


@app.task(name="celery_tests.swallows", bind=True)
def swallows(self, retries):
    # What a worker notes as it raises in a job, and what a bare `except` might then do.
    current_job().stop_reason = Outcome(Kind.ERROR, "Timed out", "Timed out after 1 s.")
    if retries:
        raise self.retry(countdown=0)
