import sys

import pytest
from django.core.checks import run_checks
from django.db.models import Model, QuerySet, sql

from django_jobs.events.orm import patches
from tests.apps.events.models import Cafe, Label, Lead
from tests.support import ROOT
from tests.support.processes import run

PATCHED_LATE = """
import django
from django.conf import settings
from django.db.models import Model, QuerySet

before = (dict(vars(Model)), dict(vars(QuerySet)))
settings.configure(
    INSTALLED_APPS=["django.contrib.contenttypes", "django_jobs"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
)
django.setup()
print(before == (dict(vars(Model)), dict(vars(QuerySet))))

from django_jobs import On, watch

watch("contenttypes.ContentType", create=On(print, inline=True))
print(hasattr(Model._save_table, "__wrapped__"))
"""


@pytest.mark.once
def test_nothing_is_patched_until_a_model_is_watched():
    assert run([sys.executable, "-c", PATCHED_LATE], cwd=ROOT).stdout.split() == ["True", "True"]


@pytest.fixture
def newer_django(monkeypatch):
    """Its _save_table() takes one more argument, before the others. Gives the values it got."""
    patch = next(patch for patch in patches.PATCHES if patch.name == "_save_table")
    usual, seen = Model._save_table.__wrapped__, []

    def _save_table(
        self,
        hint,
        raw=False,
        cls=None,
        force_insert=False,
        force_update=False,
        using=None,
        update_fields=None,
        *,
        more,
    ):
        seen.append((hint, more))
        return usual(self, raw, cls, force_insert, force_update, using, update_fields)

    monkeypatch.setattr(Model, "_save_table", _save_table)
    wrapped = patches._wrap(patch)

    def as_called(self, *args, **kwargs):
        return wrapped(self, "hint", *args, more="more", **kwargs)

    as_called.__wrapped__ = wrapped
    monkeypatch.setattr(Model, "_save_table", as_called)
    return seen


@pytest.mark.parametrize(("model", "tables", "events"), [(Label, 1, 0), (Lead, 1, 1), (Cafe, 2, 2)])
def test_arguments_that_we_do_not_know_pass_through(log, newer_django, model, tables, events):
    model(pk=900_000).save()
    assert newer_django == [("hint", "more")] * tables
    assert [event.action for event in log.take()] == ["create"] * events


@pytest.mark.once
def test_this_django_is_one_that_we_know():
    assert patches.check_django() == []


@pytest.mark.once
def test_a_check_names_a_method_with_other_parameters(newer_django):
    [message] = [m for m in run_checks(tags=["django_jobs"]) if m.id == "django_jobs.W120"]
    assert "Model._save_table() takes (hint, raw," in message.msg


@pytest.mark.once
def test_a_check_names_a_method_that_is_gone(monkeypatch):
    monkeypatch.delattr(sql.UpdateQuery, "update_batch")
    [message] = patches.check_django()
    assert message.id == "django_jobs.E120" and "UpdateQuery.update_batch()" in message.msg


@pytest.mark.once
def test_a_library_that_passes_its_arguments_on_is_no_other_django(monkeypatch):
    monkeypatch.setattr(QuerySet, "bulk_create", lambda self, objs, *args, **kwargs: None)
    assert patches.check_django() == []
