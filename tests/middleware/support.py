from django_jobs.models import Job
from django_jobs.testing import run_jobs


def run(row, **options):
    run_jobs(raise_errors=False, **options)
    return Job.objects.get(pk=row.pk)
