from django_jobs.models import Job
from tests.apps.drivers.models import Mark
from tests.support import wait_for

SMALL = ("--processes", "1", "--no-scheduler")


def marks(prefix=""):
    found = Mark.objects.filter(text__startswith=prefix).order_by("pk")
    return list(found.values_list("text", flat=True))


def reaches(row, state, timeout=30):
    wait_for(Job.objects.filter(pk=row.pk, state=state).exists, timeout, f"{row} is not {state}")
    row.refresh_from_db()
    return row


def all_done(timeout=30):
    wait_for(lambda: not Job.objects.exclude(state="done").exists(), timeout)
