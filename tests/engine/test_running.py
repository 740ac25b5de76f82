import logging
import sys
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from datetime import timezone as fixed_zone

import pytest
from django.db import IntegrityError
from django.db.models import F
from django.utils import timezone, translation

from django_jobs import Fail
from django_jobs.models import Alert, Attempt, Job, Step
from django_jobs.store.queues import pause, resume
from django_jobs.testing import EndlessJobsError, run_jobs
from tests.apps.core import jobs
from tests.apps.core.models import Note

pytestmark = pytest.mark.django_db


def run(row, **options):
    run_jobs(raise_errors=False, **options)
    return Job.objects.get(pk=row.pk)


def test_a_job_is_retried_along_its_backoff_and_then_fails_loudly(
    caplog, django_capture_on_commit_callbacks
):
    row = jobs.always_fails.enqueue()
    for attempt, delay in ((1, 10), (2, 60)):
        row = run(row)
        assert (row.state, row.attempts) == ("scheduled", attempt)
        assert delay - 5 < (row.run_after - timezone.now()).total_seconds() <= delay
        assert Job.objects.run_now() == 1
    with django_capture_on_commit_callbacks(execute=True):
        row = run(row)
    assert (row.state, row.attempts, row.last_error) == ("failed", 3, "ValueError: broken")
    assert row.enqueued_at <= row.started_at <= row.finished_at
    assert [attempt.number for attempt in row.history.all()] == [1, 2, 3]
    assert "raise ValueError(message)" in row.history.last().traceback
    assert Alert.objects.filter(job_id=row.pk).count() == 1
    lines = [record for record in caplog.records if record.levelno >= logging.WARNING]
    assert [record.levelname for record in lines] == ["WARNING", "WARNING", "ERROR"]
    assert all(record.exc_info for record in lines)
    assert "failed for good" in lines[-1].getMessage()


def test_run_jobs_raises_what_the_job_raised_after_recording_it():
    jobs.always_fails.enqueue()
    with pytest.raises(ValueError, match="broken"):
        run_jobs()
    assert Job.objects.get().state == "scheduled"


def test_a_database_error_in_a_job_leaves_the_test_usable():
    jobs.breaks_the_transaction.enqueue()
    with pytest.raises(IntegrityError):
        run_jobs()
    assert Job.objects.get().state == "failed"


def test_a_database_error_that_a_job_catches_leaves_the_test_usable():
    assert run(jobs.swallows_a_database_error.enqueue()).state == "done"


def test_an_on_commit_callback_that_raises_leaves_no_job_running():
    jobs.fails_after_its_commit.enqueue(robust=True)
    assert (run_jobs(), Note.objects.count()) == (1, 1)
    jobs.fails_after_its_commit.enqueue(robust=False)
    with pytest.raises(ZeroDivisionError):
        run_jobs()
    assert [row.state for row in Job.objects.all()] == ["done", "done"]


def test_a_fixed_zone_travels_without_use_tz(settings):
    settings.USE_TZ = False
    with timezone.override(fixed_zone(timedelta(hours=2))):
        row = jobs.surroundings.enqueue()
    assert run(row).result[1] == "UTC+02:00"


@pytest.mark.once
def test_an_endless_loop_is_an_error():
    jobs.endless.enqueue()
    with pytest.raises(EndlessJobsError, match="endless has run"):
        run_jobs(max_follow_ups=20)


def test_fail_and_give_up_on_end_a_job_at_once():
    refused, given_up = jobs.refuses.enqueue(), jobs.gives_up.enqueue()
    with pytest.raises(Fail):
        run_jobs()
    assert [(r.state, r.attempts, r.last_error) for r in (run(refused), run(given_up))] == [
        ("failed", 1, "The card was declined."),
        ("failed", 1, "KeyError: 'no such thing'"),
    ]


def test_snoozing_uses_no_attempt_but_has_an_end():
    row = run(jobs.snoozes.enqueue(2))
    assert (row.state, row.attempts) == ("scheduled", 0)
    row = run(row, scheduled=True)
    assert (row.state, row.attempts, row.history.count()) == ("done", 1, 0)

    row = jobs.snoozes.enqueue(10_000)
    Job.objects.update(snoozes=999)
    row = run(row, scheduled=True)
    assert (row.state, Note.objects.count()) == ("failed", 5)
    assert "1,000 times" in row.last_error


def test_on_failure_gets_the_job_once_in_its_surroundings():
    with translation.override("nl"):
        row = jobs.mourned.enqueue()
    run(row)
    assert list(Note.objects.values_list("text", "number")) == [(f"{row.name} nl", row.pk)]


def test_a_project_wide_on_failure_that_fails_does_not_loop(settings):
    settings.DJANGO_JOBS = {"DEFAULTS": {"on_failure": jobs.always_fails.name}}
    run(jobs.refuses.enqueue(), scheduled=True)
    assert [row.state for row in Job.objects.all()] == ["failed", "failed"]


def test_a_job_expires_only_if_it_has_not_started():
    stale, started = jobs.perishable.enqueue(), jobs.perishable.enqueue()
    Job.objects.update(run_after=timezone.now() - timedelta(seconds=61))
    Job.objects.filter(pk=started.pk).update(attempts=1)
    stale = run(stale)
    assert (stale.state, stale.attempts, stale.started_at) == ("cancelled", 0, None)
    assert "Expired" in stale.last_error
    assert run(started).state == run(jobs.perishable.enqueue()).state == "done"


def test_a_result_that_cannot_be_stored_neither_fails_nor_repeats_the_job():
    row = run(jobs.unstorable_result.enqueue(), scheduled=True)
    assert (row.state, row.result, Note.objects.count()) == ("done", None, 1)


@pytest.mark.parametrize(
    ("kind", "shown"),
    [
        ("nul", r"ValueError: a\x00b"),
        ("surrogate", r"ValueError: a\ud800b"),
        ("escape", "ValueError: \\x1b[2Jgone \U0001f4a5"),
        ("huge", "xxx [...] xxx"),
        ("unspeakable", "Unspeakable: <its __str__ raised>"),
    ],
)
def test_any_exception_is_recorded_escaped_and_cut(kind, shown, caplog):
    row = run(jobs.raises.enqueue(kind))
    assert row.state == "failed" and shown in row.last_error
    assert len(row.history.get().traceback) <= 20_000
    assert len(caplog.text) < 30_000 and "\x1b[2J" not in caplog.text


def test_a_secret_argument_is_masked_wherever_it_would_show(caplog):
    row = run(jobs.leaks.enqueue("ada", "hunter22"))
    assert row.shown_arguments == {"user": "ada", "password": "********"}
    assert row.last_error == "ValueError: ada could not log in with ********"
    assert "hunter22" not in row.history.get().traceback + caplog.text
    assert row.args == ["ada", "hunter22"]


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        ({"payload": "\\x00 garbage"}, "cannot be read"),
        ({"payload": '{"a": 1}'}, "not a list of arguments"),
        ({"payload": '[[{"$": "pickle", "v": ""}], {}]'}, "cannot be read"),
        ({"payload": "[" * 100_000}, "cannot be read"),
        ({"payload": "[[1, 2, 3], {}]"}, "do not fit"),
        ({"name": "os.system"}, 'No job is called "os.system"'),
        ({"name": "this.s"}, "No job is called"),
        ({"name": "tests.apps.core.models.Note"}, "No job is called"),
        ({"attempts": 5}, "already used its 5 attempts"),
    ],
)
def test_a_row_edited_by_hand_fails_alone(edit, reason):
    edited, other = jobs.echo.enqueue("true"), jobs.echo.enqueue(1)
    Job.objects.filter(pk=edited.pk).update(**edit)
    edited = run(edited)
    assert edited.state == "failed" and reason in edited.last_error
    assert isinstance(edited.args, list) and isinstance(edited.shown_arguments, dict)
    assert run(other).state == "done"
    assert "this" not in sys.modules


def test_an_alias_and_a_new_secret_key_keep_waiting_jobs_running(settings):
    row = jobs.renamed.enqueue()
    Job.objects.update(name="tests.apps.core.jobs.old_name")
    settings.SECRET_KEY = "rotated"
    assert run(row).result == "ran"


def test_an_async_job_and_progress():
    row, halfway = jobs.async_note.enqueue("hi"), jobs.halfway.enqueue()
    assert run(row).result == "hi"
    assert Note.objects.get().number == row.pk
    assert (halfway.progress, run(halfway).progress) == (None, (5, 10))


def test_a_job_runs_in_the_language_and_zone_of_its_enqueue():
    usual = jobs.surroundings.enqueue()
    with translation.override("nl"), timezone.override("Asia/Tokyo"):
        foreign = jobs.surroundings.enqueue()
    with translation.override("de"), timezone.override("Africa/Lagos"):
        assert run(foreign).result == ["nl", "Asia/Tokyo"]
        assert run(usual).result == ["en-us", "UTC"]
        assert translation.get_language() == "de"


tenant = ContextVar("tenant", default=None)


class Tenant:
    restored = []

    def capture(self):
        return tenant.get()

    @contextmanager
    def restore(self, value):
        self.restored.append(value)
        yield


def test_a_context_of_the_project_is_restored_around_each_job(settings):
    settings.DJANGO_JOBS = {"CONTEXTS": [f"{__name__}.Tenant"]}
    record, Tenant.restored = Note.objects.create(), []
    token = tenant.set(record)
    with translation.override("nl"):
        row = jobs.surroundings.enqueue()
    tenant.reset(token)
    jobs.nothing.enqueue()
    assert run(row).result[0] == "nl"
    assert Tenant.restored == [record, None]


def test_retry_gives_fresh_attempts_and_keeps_the_idempotency_key():
    row, other = run(jobs.collects_keys.enqueue()), jobs.nothing.enqueue()
    assert (Job.objects.retry(), other.retry(), row.retry()) == (1, False, False)
    assert (row.state, row.attempts, row.finished_at) == ("queued", 0, None)
    assert run(row).history.count() == 4
    assert len(set(Note.objects.values_list("text"))) == 1

    Job.objects.update(enqueued_at=F("enqueued_at") + timedelta(microseconds=1))
    row.retry()
    run(row)
    assert len(set(Note.objects.values_list("text"))) == 2


def test_steps_are_not_repeated_and_go_with_their_job():
    assert run(jobs.stepping.enqueue()).result == "step"
    assert run(jobs.async_stepping.enqueue()).result == ["step", "sync step"]
    assert (Note.objects.count(), Step.objects.count(), Attempt.objects.count()) == (3, 3, 2)
    assert Job.objects.all().delete() == (2, {"django_jobs.Job": 2})
    assert Step.objects.count() == Attempt.objects.count() == 0


def test_an_atomic_jobs_failed_attempt_writes_nothing():
    assert run(jobs.atomic_note.enqueue()).state == "done"
    assert Note.objects.get().number == 2


def test_cancel_leaves_ended_jobs_alone_and_can_be_undone():
    done = run(jobs.nothing.enqueue())
    queued, delayed = jobs.nothing.enqueue(), jobs.nothing.using(run_after=60).enqueue()
    assert Job.objects.cancel() == 2
    assert run_jobs(scheduled=True) == 0
    assert (done.cancel(), queued.retry()) == (False, True)
    assert [run(row).state for row in (done, queued, delayed)] == ["done", "done", "cancelled"]


def test_a_paused_queue_waits_while_others_run():
    paused, other = jobs.renamed.enqueue(), jobs.nothing.enqueue()
    pause(" HEAVY ")
    assert (run(paused).state, run(other).state) == ("queued", "done")
    resume("heavy")
    assert run(paused).state == "done"
