import sys

import pytest
from django.core import checks

from django_jobs.contrib import celery
from django_jobs.contrib.celery import apps
from tests.support.processes import run

pytestmark = pytest.mark.once


def found():
    ids = [each.id.partition(".")[2] for each in checks.run_checks(tags=["django_jobs"])]
    return [each for each in ids if each[1:3] == "06"]


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("django-jobs://", []),
        ("redis://django-jobs:6379", []),
        ("django_jobs://", ["E062"]),
        ("django-jobs", ["E062"]),
        (" django-jobs://", ["E062"]),
    ],
)
def test_a_misspelt_broker_is_named(app, settings, url, expected):
    settings.CELERY_BROKER_URL = url

    assert found() == expected


def test_the_broker_without_celery_is_an_error(app, settings, monkeypatch):
    settings.CELERY_BROKER_URL = "django-jobs://"
    monkeypatch.setattr(celery, "find_spec", lambda name: None)

    assert found() == ["E060"]


def test_a_setting_that_no_app_has_read_is_a_warning_unless_it_is_overridden(
    app, settings, monkeypatch
):
    settings.CELERY_BROKER_URL = "django-jobs://"
    monkeypatch.setattr(apps, "ours", list)
    assert found() == ["W060"]

    monkeypatch.setenv("CELERY_BROKER_URL", "memory://")
    assert found() == []


def test_a_project_without_celery_imports_none_of_this():
    script = (
        "import sys, django; from django.conf import settings;"
        "settings.configure(INSTALLED_APPS=['django_jobs'],"
        " DATABASES={'default': {'ENGINE': 'django.db.backends.sqlite3', 'NAME': ':memory:'}});"
        "django.setup(); print([name for name in sys.modules if 'celery' in name])"
    )

    assert run([sys.executable, "-c", script]).stdout.strip() == "[]"
