import functools
import importlib
import sys

import pytest
from django.apps import apps
from django.core import checks

from django_jobs import UnknownJobError, enqueue, job
from django_jobs.api import registry
from django_jobs.models import Job
from django_jobs.testing import run_jobs
from tests.apps import core
from tests.apps.core import jobs

pytestmark = pytest.mark.once


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "definitions", dict(registry.definitions))
    monkeypatch.setattr(registry, "_tried_modules", set())


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """Gives the app one more module, which nothing imports."""
    monkeypatch.setattr(core, "__path__", [*core.__path__, str(tmp_path)])

    def write(source):
        (tmp_path / "extra.py").write_text(f"from django_jobs import job\n{source}")
        importlib.invalidate_caches()
        return "tests.apps.core.extra"

    yield write
    sys.modules.pop("tests.apps.core.extra", None)


def test_a_static_method_is_a_job_in_either_order(db):
    jobs.Reports.inner.enqueue(1)
    jobs.Reports().outer.enqueue(2)
    run_jobs()
    assert [row.result for row in Job.objects.order_by("id")] == [1, 2]
    assert jobs.Reports.outer.is_async


@pytest.mark.parametrize("wrap", [lambda method: method, classmethod])
def test_any_other_method_is_refused(wrap):
    class Reports:
        def build(self):
            pass

    with pytest.raises(TypeError, match="Reports.build: A method cannot be a job"):
        job(wrap(Reports.build))


def test_two_functions_never_share_a_name(monkeypatch):
    def without_wraps(function):
        return lambda: function()

    monkeypatch.setattr(apps, "ready", False)
    job(without_wraps(list))
    with pytest.raises(ValueError, match="its own name=, or use functools.wraps"):
        job(without_wraps(dict))
    assert job(name="own")(without_wraps(dict))() == {}


def test_a_decorator_above_job_is_a_check_error(monkeypatch):
    monkeypatch.setattr(jobs, "echo", functools.wraps(jobs.echo)(lambda value: None))
    found = [(message.id, message.obj) for message in checks.run_checks(tags=["django_jobs"])]
    assert found == [("django_jobs.E004", "tests.apps.core.jobs.echo")]


def test_a_job_in_any_module_of_an_app_is_found_and_may_be_reloaded(db, write_module):
    module = write_module("@job\ndef double(number: ForTypeCheckers): return 2 * number")
    enqueue(f"{module}.double", 4)
    importlib.reload(sys.modules[module])
    run_jobs()
    assert Job.objects.get().result == 8


def test_a_broken_module_is_logged_and_an_absent_one_is_not(write_module, caplog):
    module = write_module("from tests.apps.core import no_such_name")
    for name in (f"{module}.broken", "tests.apps.core.absent.job"):
        with pytest.raises(UnknownJobError):
            enqueue(name)
    assert caplog.messages == [f"Could not import {module} to find a job."]


def test_the_settings_package_is_part_of_the_project_under_override_settings(settings):
    settings.DEBUG = False
    assert registry.in_project("tests.jobs")
    assert not registry.in_project("os")
