"""Milliseconds for each admin page and command. A quarter of the jobs have failed."""

import io
import os
import statistics
from functools import partial

from django.contrib.auth.models import User
from django.core.management import call_command
from django.test import Client

from benchmarks.cliffs import ballast
from benchmarks.measuring import analyze, sql, timed
from django_jobs.housekeeping import failure_hashes
from django_jobs.models import Job

REASONS = 40


def fill(size):
    ballast(size * 3 // 4, "done", finished_at=f"now() - ({size} - n) * interval '0.2 s'")
    # One reason has half of the failures, as after an outage.
    sql(f"""
        INSERT INTO django_jobs_job (name, queue_name, payload, state, attempts,
            enqueued_at, run_after, started_at, finished_at, cause, last_error)
        SELECT 'benchmarks.app.work.empty', 'default', '[[' || n || '],{{}}]', 'failed', 5,
            now(), now(), now(), now() - ({size} / 4 - n) * interval '0.1 s', 'HTTPError in push',
            'HTTP ' || 500 + mod(n, 2) * mod(n, {2 * REASONS}) || ' for order ' || n
        FROM generate_series(1, {size // 4}) AS n""")
    ballast(size // 200, "queued")
    ballast(size // 200, "scheduled", wake_at="now() + interval '1 day'")
    while failure_hashes.fill_in():
        pass
    analyze()


def pages():
    fill(int(os.environ["BENCH_ADMIN"]))
    client = Client()
    client.force_login(User.objects.create(username="admin", is_staff=True, is_superuser=True))

    def get(path):
        assert client.get(f"/admin/django_jobs/{path}").status_code == 200

    largest = Job.objects.filter(state="failed", last_error__startswith="HTTP 500").first()
    paths = {
        "Overview": "overview/",
        "Failures": "failure/",
        "A group": f"job/?state=failed&failure={largest.failure_hash}",
        "A job": "job/1/change/",
        **{state.title(): f"job/?state={state}" for state in ("done", "failed", "queued")},
        "Failed in a queue": "job/?state=failed&queue=default",
        "Search": "job/?q=nowhere",
        "A rare job type": "jobtype/?name=shop.jobs.rare",
        "Limits": "limit/",
    }
    actions = {name: partial(get, path) for name, path in paths.items()}
    actions["jobs status"] = partial(call_command, "jobs", "status", stdout=io.StringIO())
    return {
        name: 1000 * statistics.median(timed(action) for _ in range(5))
        for name, action in actions.items()
    }
