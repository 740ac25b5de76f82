import importlib
import sys
from datetime import date

import pytest

from django_jobs.admin.conversion import hint_of
from django_jobs.serialization import codec
from tests.apps import core
from tests.support import manage

pytestmark = pytest.mark.once

OLD, NEW = f"{core.__name__}.old_home", f"{core.__name__}.new_home"


@pytest.fixture
def old_home(tmp_path, monkeypatch):
    """A module of the project that has a class from another by a lazy import."""
    monkeypatch.setattr(core, "__path__", [*core.__path__, str(tmp_path)])
    (tmp_path / "new_home.py").write_text("import datetime\nclass Day(datetime.date): pass")
    (tmp_path / "old_home.py").write_text(
        f"from django_jobs import job\nlazy from {NEW} import Day\n@job\ndef plan(day: Day): pass"
    )
    importlib.invalidate_caches()
    yield importlib.import_module(OLD)
    for name in (OLD, NEW):
        sys.modules.pop(name, None)


def test_an_annotation_is_imported_only_when_the_admin_needs_it(old_home):
    plan = old_home.plan
    assert NEW not in sys.modules
    assert hint_of(plan.declared, "day") is sys.modules[NEW].Day


def test_a_class_that_has_moved_is_found_by_a_lazy_import_under_its_old_name(old_home):
    text = codec.dumps(importlib.import_module(NEW).Day(2030, 1, 2)).replace(NEW, OLD)
    assert codec.loads(text) == date(2030, 1, 2)


def test_all_our_models_are_there_when_python_makes_every_import_lazy(transactional_db):
    lazily = {"PYTHON_LAZY_IMPORTS": "all"}
    done = manage("makemigrations", "django_jobs", "--check", "--dry-run", env=lazily)
    assert "No changes detected" in done.stdout
