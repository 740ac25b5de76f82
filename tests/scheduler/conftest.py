import json
import sys
from datetime import UTC, datetime, timedelta

import pytest

from django_jobs.api import registry
from django_jobs.db import clock
from django_jobs.models import Job
from django_jobs.scheduler import declarations
from django_jobs.serialization import payload

NOON = datetime(2027, 3, 1, 12, tzinfo=UTC)
REPORT = "tests.apps.scheduled.jobs.report"


@pytest.fixture(autouse=True)
def own_schedules(monkeypatch):
    monkeypatch.setattr(declarations, "declared", {})
    monkeypatch.setattr(declarations, "refused", [])
    monkeypatch.setattr(registry, "definitions", dict(registry.definitions))
    monkeypatch.setattr(sys, "stdout", sys.stdout)
    monkeypatch.setattr(sys, "stderr", sys.stderr)
    # Schedules are declared while the apps load, and so are their commands' jobs.
    monkeypatch.setattr(
        "django_jobs.api.definitions.JobDefinition._check_findable", lambda self: None
    )


class Clock:
    now = NOON

    def pass_(self, **span):
        self.now += timedelta(**span)
        return self.now


@pytest.fixture
def time(monkeypatch, db):
    """The database's clock, stopped at noon."""
    stopped = Clock()
    monkeypatch.setattr(clock, "timestamp", lambda: stopped.now.timestamp())
    return stopped


def timetable(**schedules):
    """The keywords that give a process these schedules."""
    return {
        "settings": {"INSTALLED_APPS": ["tests.scheduler.timetable"]},
        "env": {"TIMETABLE": json.dumps(schedules)},
    }


def due_times(**filters):
    payloads = Job.objects.filter(**filters).order_by("pk").values_list("payload", flat=True)
    return [payload.decode(text)[2]["scheduled_for"] for text in payloads]
