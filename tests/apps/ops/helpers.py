import json
from dataclasses import replace
from io import StringIO

from django.core.management import call_command

from django_jobs.db import clock
from django_jobs.models import Job, Worker
from tests.apps.ops.jobs import succeed


def jobs(*args, terminal=False):
    out = StringIO()
    out.isatty = lambda: terminal
    call_command("jobs", *args, stdout=out, stderr=out)
    return out.getvalue()


def jobs_json(*args):
    return json.loads(jobs(*args, "--json"))


def make(state="queued", queue="default", age=0, **columns):
    """A job in any state, which fell due, and ended if it has, `age` seconds ago."""
    row, moment = succeed.using(queue_name=queue).enqueue(), clock.after(-age)
    ended = moment if state in ("done", "failed", "cancelled") else None
    Job.objects.filter(pk=row.pk).update(
        state=state, run_after=moment, finished_at=ended, **columns
    )
    return Job.objects.get(pk=row.pk)


def doomed(cause="Down"):
    return replace(succeed.prepare(), refusal=(cause, f"{cause}!"))


def make_worker(name="elsewhere:1", queues="", silent_for=0):
    heard = clock.after(-silent_for)
    return Worker.objects.create(
        name=name, queue_names=queues, started_at=heard, heartbeat_at=heard
    )
