from datetime import timedelta

import pytest
from django.core import checks
from django.core.management import call_command

from django_jobs import job
from django_jobs.api import conf, registry
from django_jobs.api.options import Options
from tests.apps.core import jobs
from tests.support import manage

pytestmark = pytest.mark.once


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "definitions", dict(registry.definitions))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_attemps": 3}, 'Did you mean "max_attempts"'),
        ({"max_attempts": 0}, "from 1 to"),
        ({"priority": 101}, "from -100 to 100"),
        ({"timeout": "10"}, "seconds or a timedelta"),
        ({"timeout": 0}, "more than 0"),
        ({"backoff": []}, "at least one duration"),
        ({"backoff": [1, float("nan")]}, "at least 0"),
        ({"queue_name": "a,b"}, "letters, digits"),
        ({"give_up_on": [ValueError()]}, "exception classes"),
        ({"on_failure": print}, "Decorate it with @job"),
        ({"name": "renamed"}, "already belongs to tests.apps.core.jobs.renamed"),
    ],
)
def test_a_bad_option_is_refused_where_the_job_is_defined(options, message):
    def function():
        pass

    with pytest.raises((TypeError, ValueError), match=f"function: .*{message}"):
        job(**options)(function)


def test_what_cannot_be_a_job_is_refused():
    async def coroutine():
        pass

    def generator():
        yield

    with pytest.raises(ValueError, match="no async transactions"):
        job(atomic=True)(coroutine)
    with pytest.raises(TypeError, match="generator"):
        job(generator)
    with pytest.raises(TypeError, match="options by name"):
        job("heavy")


def test_the_usual_backoff_grows_to_an_hour_and_never_overflows():
    for attempt, usual in [(1, 10), (2, 40), (3, 160), (6, 3600), (5000, 3600)]:
        delays = {Options().delay_after(attempt) for _ in range(50)}
        assert len(delays) > 1
        assert all(0.85 * usual <= delay <= min(1.15 * usual, 3600) for delay in delays)
    assert Options(backoff=(1, 2)).delay_after(5000) == 2


def test_a_jobs_own_option_beats_the_flag_which_beats_the_defaults(settings):
    settings.DJANGO_JOBS = {"DEFAULTS": {"max_attempts": 7, "timeout": timedelta(minutes=1)}}
    assert (jobs.nothing.options.max_attempts, jobs.nothing.options.timeout) == (7, 60)
    conf.use_flags({"max_attempts": 9})
    try:
        assert (jobs.nothing.options.max_attempts, jobs.always_fails.options.max_attempts) == (9, 3)
    finally:
        conf.use_flags({})


@pytest.mark.parametrize(
    ("value", "hint"),
    [
        ({"DRIVERS": "redis"}, 'Did you mean "DRIVER"'),
        ({"driver": "redis"}, 'Did you mean "DRIVER"'),
        ({"DRIVER": "reddis"}, 'Did you mean "redis"'),
        ({"QUEUES": ["mail"]}, "Expected a dict"),
        ({"DEFAULTS": {"unique": True}}, "It takes queue_name"),
        ({"DEFAULTS": {"timeout": -1}}, "more than 0"),
        ({"DEFAULTS": {"on_failure": "no.such.job"}}, "takes the failed Job"),
        ({"SQS": {"PREFX": "a"}}, 'Did you mean "PREFIX"'),
        ({"SITE_URL": "shop.example.com"}, "with its scheme"),
        ({"KEEP_DONE": "7d"}, "seconds or a timedelta"),
        ({"MAX_PAYLOAD": 0}, "number of bytes"),
        ({"ALERT_EMAILS": ["a@example.com\nBcc: b@example.com"]}, "not an email address"),
        ({"CONTEXTS": ["no.such.Class"]}, "No module named"),
        ({"CONTEXTS": [dict]}, "capture() and restore(value)"),
        ([], "Write it like"),
    ],
)
def test_a_bad_setting_is_a_check_error_with_a_hint(settings, value, hint):
    settings.DJANGO_JOBS = value
    errors = [
        message for message in checks.run_checks(tags=["django_jobs"]) if message.is_serious()
    ]
    assert errors and all(hint in error.hint for error in errors)


def test_settings_are_read_as_people_type_them(settings):
    settings.DJANGO_JOBS = {
        "DRIVER": " Database ",
        "ALERT_EMAILS": "a@example.com, b@example.com",
        "SITE_URL": "https://shop.example.com/",
    }
    config = conf.get()
    assert (config.driver, config.site_url) == ("database", "https://shop.example.com")
    assert config.alert_emails == ["a@example.com", "b@example.com"]


@pytest.mark.django_db(databases="__all__")
def test_the_migration_matches_the_models_whatever_the_projects_auto_field(settings):
    settings.DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
    call_command("makemigrations", "django_jobs", "--check", "--dry-run")


def test_a_call_prepared_at_import_leaves_bad_settings_to_the_check(transactional_db):
    settings = {"INSTALLED_APPS": ["tests.api.eager"], "DJANGO_JOBS": {"DRIVR": "redis"}}
    output = manage("check", "--tag", "django_jobs", settings=settings, check=False).stderr
    assert "django_jobs.E001" in output and "Traceback" not in output
