"""Private Django stays in `internals/` and `events/orm/`.

Source does not say whose attribute a name is. So an underscore name counts as Django's unless the
same module defines it, or it is listed here as somebody else's.
"""

import ast

import pytest

from django_jobs.internals import checks
from tests.support import ROOT

pytestmark = pytest.mark.once

PACKAGE = ROOT / "django_jobs"
HOMES = (PACKAGE / "internals", PACKAGE / "events" / "orm")

DOCUMENTED = {"_meta", "_state", "_default_manager", "_base_manager"}
OF_PYTHON = {
    *("_asdict", "_field_defaults", "_fields", "_make", "_replace", "_name_", "_value_"),
    *("_base_executable", "_current_frames", "_exit", "_getframe", "_initializing"),
    *("_get_running_loop", "_set_running_loop"),
}
OF_CELERY_AND_SENTRY = {"_fixups", "_get_active_apps", "_sentry_is_patched"}
OF_KOMBU = {"_inplace_augment_message", "_lookup"}
OF_OUR_BASE_CLASSES = {"_hidden_references", "_masked", "_overrides"}
BOOKKEEPING = {*checks.BOOKKEEPING.split(), "savepoint_ids", "transaction_mode"}
# These may be used anywhere, but not replaced.
METHODS = {name for methods in checks.METHODS.values() for name in methods}
METHODS |= {"wrap_database_errors"}
MODULES = ("django.db.models.sql", "django.db.models.query", "django.db.models.base")
MODULES += ("django.db.backends.sqlite3", "django.db.backends.utils", "django.db.models.deletion")
# The admin's search has a `query` of its own.
OWN_QUERIES = {"self.query", "filters.query"}


def private_uses(source):
    nodes = list(ast.walk(ast.parse(source)))
    ours = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    ours |= {
        node.attr
        for node in nodes
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if ast.unparse(node.value) == "self"
    }
    ours |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    allowed = ours | DOCUMENTED | OF_PYTHON | OF_CELERY_AND_SENTRY | OF_KOMBU
    allowed |= OF_OUR_BASE_CLASSES

    def is_private(name):
        is_underscored = name.startswith("_") and not name.endswith("__")
        return name in BOOKKEEPING or (is_underscored and name not in allowed)

    for node in nodes:
        match node:
            case ast.Attribute(attr="query") if ast.unparse(node) not in OWN_QUERIES:
                yield node
            case ast.Attribute(attr=name, ctx=ast.Store(), value=owner) if name in METHODS:
                if ast.unparse(owner) != "self":
                    yield node
            case ast.Attribute(attr=name) if is_private(name):
                yield node
            case ast.Call(
                func=ast.Name("getattr" | "setattr" | "hasattr"),
                args=[_, ast.Constant(str(name)), *_],
            ) if is_private(name):
                yield node
            case ast.ImportFrom(module=str(module), names=names) if module.startswith("django."):
                paths = [f"{module}.{each.name}" for each in names]
                if any(path.startswith(MODULES) or "._" in path for path in paths):
                    yield node


def test_no_other_folder_uses_private_django():
    found = [
        f"{path.relative_to(PACKAGE)}:{node.lineno}: {ast.unparse(node)}"
        for path in sorted(PACKAGE.rglob("*.py"))
        if not any(map(path.is_relative_to, HOMES))
        for node in private_uses(path.read_text(encoding="utf-8"))
    ]
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    "source",
    [
        "jobs._raw_delete('default')",
        "jobs.query.is_sliced",
        "db.connect = borrow",
        "len(db.run_on_commit)",
        "getattr(translation, '_active')",
        "from django.db.models import sql",
    ],
)
def test_each_kind_of_use_is_found(source):
    assert list(private_uses(source))
