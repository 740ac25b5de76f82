"""The system check that this Django's private parts are as this folder knows them."""

from collections.abc import Callable, Iterator
from typing import Any

import django
from django.core import checks
from django.core.management import BaseCommand
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.base.operations import BaseDatabaseOperations
from django.db.models import QuerySet, sql
from django.utils.functional import SimpleLazyObject

from django_jobs.utils.signatures import signature_of

HINT = "Upgrade django_jobs, or use a Django that it supports."

# The methods that we replace or call, with their parameters after `self`.
METHODS: dict[type, dict[str, str]] = {
    BaseDatabaseWrapper: {
        "_close": "",
        "close_if_health_check_failed": "",
        "connect": "",
        "create_cursor": "name",
        "cursor": "",
        "ensure_connection": "",
        "init_connection_state": "",
        "is_usable": "",
    },
    BaseDatabaseOperations: {"compiler": "compiler_name"},
    sql.Query: {"clear_where": "", "has_filters": ""},
    SimpleLazyObject: {"_setup": ""},
}
# What Django keeps on a connection for itself.
BOOKKEEPING = (
    "atomic_blocks close_at closed_in_transaction errors_occurred execute_wrappers "
    "health_check_done needs_rollback queries_log run_on_commit"
)
_OF_QUERY = (
    "annotation_select annotations combinator distinct distinct_fields group_by is_sliced "
    "select_for_update standard_ordering values_select"
)
# A way to get an object, and the attributes of it that we read or set.
ATTRIBUTES: list[tuple[Callable[[], object], str]] = [
    (lambda: connections[DEFAULT_DB_ALIAS], f"{BOOKKEEPING} wrap_database_errors"),
    (QuerySet, "_db _fields _iterable_class"),
    (lambda: sql.Query(None), _OF_QUERY),
    (lambda: SimpleLazyObject(object), "_wrapped"),
    (lambda: BaseCommand().stdout, "_out"),
]


def check_internals() -> Iterator[checks.CheckMessage]:
    for difference in _differences():
        message = f"In Django {django.get_version()}, or a library that patches it, {difference}."
        yield checks.Warning(message, HINT, id="django_jobs.W005")


def parameters_of(method: Callable[..., Any], known: str) -> list[str]:
    """The names of a method's parameters after `self`, or the `known` ones if they are hidden."""
    found = list(signature_of(method).parameters.values())[1:]
    # Another library has wrapped it, and hides the signature behind *args or **kwargs.
    is_hidden = any(p.kind is p.VAR_POSITIONAL for p in found)
    names = [p.name for p in found if p.kind is not p.VAR_KEYWORD]
    return known.replace(",", "").split() if is_hidden else names


def _differences() -> Iterator[str]:
    for owner, methods in METHODS.items():
        for name, known in methods.items():
            method = f"{owner.__name__}.{name}()"
            if not hasattr(owner, name):
                yield f"there is no {method}, which django_jobs needs"
            elif (found := ", ".join(parameters_of(getattr(owner, name), known))) != known:
                yield f"{method} takes ({found}), and django_jobs knows it as ({known})"
    for get, names in ATTRIBUTES:
        sample = get()
        for name in names.split():
            if not hasattr(sample, name):
                yield f"a {type(sample).__name__} has no {name}, which django_jobs needs"
