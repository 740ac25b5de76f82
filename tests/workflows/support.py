import pytest

from django_jobs.models import Job
from django_jobs.testing import run_jobs
from tests.apps.flows import jobs


@pytest.fixture(autouse=True)
def _forget_bodies():
    jobs.bodies.clear()
    jobs.broken.clear()


def prepare(body, *args, kind=jobs.flow):
    """A call of a job that runs `body(current_job(), *args)`."""
    label = f"{body.__name__} {len(jobs.bodies)}"
    jobs.bodies[label] = body
    return kind.prepare(label, *args)


def begin(body, *args, kind=jobs.flow):
    """Enqueue such a job, and run it as far as it goes without a delay."""
    return go_on(prepare(body, *args, kind=kind).enqueue())


def go_on(row, scheduled=False):
    run_jobs(scheduled=scheduled, raise_errors=False)
    row.refresh_from_db()
    return row


def deploy(row, body):
    jobs.bodies[row.args[0]] = body


def children():
    return Job.objects.filter(batch__parent_id__isnull=False).order_by("pk")
