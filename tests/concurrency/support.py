"""Playing a worker step by step, so that a test decides what happens in between."""

import time

import pytest

from django_jobs.concurrency import starts
from django_jobs.db import clock
from django_jobs.engine import promote, record
from django_jobs.models import Job
from django_jobs.store import claims
from django_jobs.store.outcomes import DONE, NO_ROOM, Kind, Outcome, Report
from tests.apps.keys import jobs

FATAL = Outcome(Kind.FATAL, "Fail", "Broken.")
ERROR = Outcome(Kind.ERROR, "Error", "Broken for now.")


@pytest.fixture
def ran(db):
    jobs.ran.clear()
    jobs.plans.clear()
    return jobs.ran


@pytest.fixture
def later(monkeypatch):
    """`later(seconds)` moves the queue's clock on."""
    timestamp, ahead = clock.timestamp, [0]
    monkeypatch.setattr(clock, "timestamp", lambda: timestamp() + sum(ahead))
    return ahead.append


def admit_all():
    while promote.promote_due():
        pass


def start(count=1000, queues=()):
    """Claim what may run now, and return those jobs."""
    admit_all()
    cursor = claims.QueueCursor(queues)
    cursor.poll()
    claimed_jobs = cursor.claim(count, claims.new_claim(), None)
    refused = starts.check(claimed_jobs).refused
    end(Job.objects.filter(pk__in=refused), NO_ROOM)
    started = {claimed.id for claimed in claimed_jobs} - refused
    return list(Job.objects.filter(pk__in=started).order_by("pk"))


def end(rows, outcome=DONE):
    now = time.monotonic_ns()
    reports = [Report(row.pk, row.claim, now, now, outcome) for row in rows]
    return record.record(reports, "test")


def states(rows=None):
    found = Job.objects.all() if rows is None else Job.objects.filter(pk__in=[r.pk for r in rows])
    return list(found.order_by("pk").values_list("state", flat=True))


def counts(batch):
    batch.refresh_from_db()
    return batch.done, batch.failed, batch.cancelled, batch.pending
