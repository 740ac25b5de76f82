import os

from django.dispatch import receiver

from django_jobs import Fail, job, job_failed


@job
def succeed(value=None, api_token=None):
    return value


@job(max_attempts=1)
def explode(message="boom", note=None):
    raise ValueError(message)


@job
def give_up(reason="No."):
    raise Fail(reason)


@job(max_attempts=2, backoff=0)
def greet(user, password=None):
    raise ConnectionError("The greeter is down.")


@job(max_attempts=1)
def crash():
    os._exit(3)


if log := os.environ.get("SIGNAL_LOG"):

    @receiver(job_failed)
    def write_down(job, **kwargs):
        with open(log, "a") as file:
            print(job.pk, file=file)
