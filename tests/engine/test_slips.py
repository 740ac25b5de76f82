"""What a user is told of a common slip."""

import json

import pydantic
import pytest
from django.core import checks

from django_jobs import Fail, Retry, Snooze
from tests.apps.hooked import jobs
from tests.middleware.support import run

pytestmark = [pytest.mark.django_db, pytest.mark.once]


@pytest.mark.parametrize("result", [Retry(5), Snooze(5), Fail("no"), Retry])
def test_returning_what_must_be_raised_fails_the_job(monkeypatch, result):
    row = jobs.plain.enqueue("value")
    monkeypatch.setattr(jobs.plain, "function", lambda what: result)
    row = run(row)
    assert row.state == "failed" and 'Write "raise ' in row.last_error


@pytest.mark.parametrize("library", [json.loads, pydantic.TypeAdapter(int).validate_python])
def test_a_cause_names_the_projects_innermost_function(monkeypatch, library):
    def parse(text):
        library(text)

    row = jobs.plain.enqueue("value")
    monkeypatch.setattr(jobs.plain, "function", lambda what: parse(what))
    assert run(row).cause.endswith("Error in parse")


@pytest.mark.parametrize(
    ("slip", "hint"),
    [
        (lambda: jobs.plain.delay(), "enqueue(...)"),
        (lambda: jobs.plain.apply_async(), "using(...).enqueue(...)"),
        (lambda: jobs.plain.using(queue="mail"), '"queue_name"'),
        (lambda: jobs.plain.using(countdown=5), '"run_after"'),
    ],
)
def test_celerys_words_are_answered_with_ours(slip, hint):
    with pytest.raises((AttributeError, TypeError)) as raised:
        slip()
    assert f"Did you mean {hint}?" in str(raised.value)


def test_a_bad_default_hook_is_one_error_about_the_setting(settings):
    settings.DJANGO_JOBS = {"DEFAULTS": {"on_end": "no.such_job"}}
    [error] = [e for e in checks.run_checks(tags=["django_jobs"]) if e.id == "django_jobs.E002"]
    assert error.obj == 'DJANGO_JOBS["DEFAULTS"]'
