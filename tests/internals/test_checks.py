import pytest
from django.core.checks import run_checks
from django.db import connection
from django.db.backends.base.base import BaseDatabaseWrapper

pytestmark = pytest.mark.once


def warnings():
    return [m.msg for m in run_checks(tags=["django_jobs"]) if m.id == "django_jobs.W005"]


def test_this_django_is_one_that_we_know():
    assert warnings() == []


def test_a_method_with_other_parameters_is_named(monkeypatch):
    monkeypatch.setattr(BaseDatabaseWrapper, "connect", lambda self, timeout=None: None)
    [message] = warnings()
    assert "BaseDatabaseWrapper.connect() takes (timeout)" in message


def test_a_method_that_is_gone_is_named(monkeypatch):
    monkeypatch.delattr(BaseDatabaseWrapper, "close_if_health_check_failed")
    [message] = warnings()
    assert "no BaseDatabaseWrapper.close_if_health_check_failed()" in message


def test_an_attribute_that_is_gone_is_named(monkeypatch):
    monkeypatch.delattr(connection, "run_on_commit")
    [message] = warnings()
    assert "has no run_on_commit" in message


def test_a_library_that_passes_its_arguments_on_is_no_other_django(monkeypatch):
    monkeypatch.setattr(BaseDatabaseWrapper, "create_cursor", lambda self, *args, **kwargs: None)
    assert warnings() == []
