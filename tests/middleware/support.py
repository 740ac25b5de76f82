from contextlib import contextmanager
from contextvars import ContextVar

from django_jobs.models import Job
from django_jobs.testing import run_jobs

tenant = ContextVar("tenant", default=None)


class Tenant:
    def capture(self):
        return tenant.get()

    @contextmanager
    def restore(self, value):
        token = tenant.set(value)
        try:
            yield
        finally:
            tenant.reset(token)


def run(row, **options):
    run_jobs(raise_errors=False, **options)
    return Job.objects.get(pk=row.pk)
