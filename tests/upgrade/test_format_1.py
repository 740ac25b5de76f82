"""What release 1.0.0 stored half way through its work is migrated, and then finished."""

import json
from datetime import datetime
from pathlib import Path

import pytest
from django.core.management import call_command
from django.core.management.color import no_style
from django.db import connection, models
from django.db.migrations.loader import MigrationLoader

from django_jobs import schedule, suppress_events
from django_jobs.db import clock
from django_jobs.engine import liveness
from django_jobs.housekeeping import statistics
from django_jobs.models import Alert, Batch, Job
from django_jobs.scheduler import declarations
from django_jobs.scheduler.service import Scheduler
from django_jobs.testing import run_jobs
from tests.apps.upgrade import jobs
from tests.apps.upgrade.models import Ticket

STORED = json.loads(Path(__file__).with_name("format_1.json").read_text())


@pytest.fixture
def format_1(transactional_db, monkeypatch):
    """Loads the rows as if they were stored just now, migrates, and gives 1.0's models."""
    monkeypatch.setattr(jobs, "ran", [])
    monkeypatch.setattr(declarations, "declared", {})
    old_apps = MigrationLoader(None).project_state(("django_jobs", "0001_initial")).apps
    since = clock.now() - datetime.fromisoformat(STORED["at"])
    call_command("migrate", "django_jobs", "0001", verbosity=0)
    try:
        for label, rows in STORED["tables"].items():
            model = Ticket if label == "upgrade.Ticket" else old_apps.get_model(label)
            moments = [f.name for f in model._meta.fields if isinstance(f, models.DateTimeField)]
            with suppress_events():
                model._base_manager.bulk_create(
                    model(
                        **row
                        | {n: row[n] and datetime.fromisoformat(row[n]) + since for n in moments}
                    )
                    for row in rows
                )
            with connection.cursor() as cursor:
                for statement in connection.ops.sequence_reset_sql(no_style(), [model]):
                    cursor.execute(statement)
    finally:
        call_command("migrate", "django_jobs", verbosity=0)
    return old_apps


def results(definition):
    return [row.result for row in Job.objects.filter(name=definition.name).order_by("id")]


def in_turn(prefix):
    return [label for label in jobs.ran if isinstance(label, str) and prefix in label]


def test_it_all_opens_and_finishes(format_1, later, mailoutbox):
    assert statistics.totals("day").done >= 5
    assert Alert.objects.filter(sent_at=None).count() == 3
    assert [a.error for a in Job.objects.get(name=jobs.stepping.name).history.all()] == [
        "It is broken."
    ]

    # A process that is still on 1.0 goes on enqueueing, and its keys are the same as ours.
    old_jobs, now = format_1.get_model("django_jobs", "Job")._base_manager, clock.now()
    common = {"enqueued_at": now, "run_after": now}
    old_jobs.create(name=jobs.note.name, payload='[["from 1.0"],{}]', **common)
    old_timers = format_1.get_model("django_jobs", "GateTimer")._base_manager
    old_timers.create(gate_hash="k", due_at=now)
    format_1.get_model("django_jobs", "Batch")._base_manager.create(created_at=now)
    repeat, newer = jobs.once.enqueue("a"), jobs.stepping.enqueue("a", "new")
    jobs.in_order.enqueue(3)

    run_jobs()
    assert "It is broken." in mailoutbox[0].body
    assert in_turn("in order") == [] and "delayed" not in jobs.ran
    assert Job.objects.filter(name=jobs.metered.name, state="done").count() == 2
    assert Job.objects.get(pk=repeat.pk).merged_into.state == "done"
    assert Job.objects.get(pk=newer.pk).result == "step of new"

    Job.objects.filter(state="failed").retry()
    Batch.objects.get(total=3).retry()
    later(3601)
    liveness.rescue(clock.after(-liveness.DEAD_AFTER))
    schedule("upgrade", jobs.note.prepare("scheduled"), every=1800)
    Scheduler().run_round()
    run_jobs()

    assert not Job.objects.exclude(state="done").filter(merged_into=None).exists()
    echoed = [jobs.VALUES, *jobs.VALUES, Ticket.objects.get()]
    assert list(map(repr, results(jobs.echo))) == list(map(repr, echoed))
    assert results(jobs.language) == ["nl"]
    assert [label for label in jobs.ran if isinstance(label, tuple) and "kept" not in label] == [
        ("create", "a", {}),
        ("update", "b", {"title": ("a", "b")}),
        ("delete", "b", {}),
    ]
    assert in_turn("in order") == [f"in order {number}" for number in range(4)]
    assert in_turn("link") == ["fragile link 2", "link 3"]
    assert in_turn("waiting") == ["waiting 1", "waiting 2"]
    assert in_turn("member") == ["fragile member 2", "member 3"]
    for label in ("then", "finally", "was running", "delayed", "scheduled", "from 1.0"):
        assert jobs.ran.count(label) == 1
    assert "catch" not in jobs.ran


def test_a_step_that_1_0_saved_is_not_run_again(format_1):
    run_jobs()
    assert results(jobs.stepping) == ["step of old on 1.0"]
