"""Enqueues every kind of job inside one traced request."""

import os
import secrets
from pathlib import Path

import django
import sentry_sdk
from django.core.management import call_command
from opentelemetry import trace

django.setup()

from django_jobs import batch, chain  # noqa: E402
from django_jobs.db import clock  # noqa: E402
from django_jobs.engine import liveness  # noqa: E402
from django_jobs.models import Job  # noqa: E402
from tests.apps.hooked.models import Signup  # noqa: E402
from tests.contrib.observed import jobs  # noqa: E402
from tests.contrib.observed.apps import write  # noqa: E402

call_command("migrate", run_syncdb=True, verbosity=0)
# Not in a variable, which Sentry would send with this script's own frame.
Path(os.environ["OBSERVED"], "password").write_text(secrets.token_hex(8))
password = Path(os.environ["OBSERVED"], "password").read_text
start = getattr(sentry_sdk, "start_transaction", sentry_sdk.start_span)

with start(name="request") as request, trace.get_tracer("shop").start_as_current_span("request"):
    Signup.objects.create()
    for job in (jobs.leaves_traces, jobs.fails, jobs.behind_breaker, jobs.snoozes, jobs.workflow):
        job.enqueue()
    jobs.leaks.enqueue(password())
    sentry_sdk.capture_message("Enqueued.", level="info")
    links = chain(jobs.link.prepare(), jobs.link.prepare())
    batch([jobs.member.prepare(), links], then=jobs.callback.prepare()).enqueue()
    for job in (jobs.crashes, jobs.times_out, jobs.recovers_from_a_timeout):
        job.enqueue()
    lost, unreadable = jobs.is_lost.enqueue(), jobs.unreadable.enqueue()

Job.objects.filter(pk=unreadable.pk).update(payload="garbage")
# As a worker leaves a job when it dies during the last attempt that it may be refunded.
Job.objects.filter(pk=lost.pk).update(state="running", claim=1, attempts=2, refunds=1000)
liveness.rescue(clock.now())
write("request", {"password": password(), "trace_id": request.trace_id})
