import time

from django_jobs import Fail, current_job, job


@job
def report(kind="daily"):
    return [kind, current_job().scheduled_for]


@job
def needs(argument):
    pass


@job
def broken():
    raise Fail("No data.")


@job
def hog():
    time.sleep(120)
