"""Reading past the query caches that a project may have installed."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from typing import Any

from django.apps import apps
from django.db.models import Model, QuerySet


def uncached[T](queryset: QuerySet[Any, T]) -> list[T]:
    """The rows as the database has them now."""
    with _past_caches(queryset) as rows:
        return list(rows)


def uncached_count(queryset: QuerySet[Any, Any]) -> int:
    with _past_caches(queryset) as rows:
        return rows.count()


@contextmanager
def _past_caches[T](queryset: QuerySet[Any, T]) -> Iterator[QuerySet[Any, T]]:
    rows: Any = queryset.all()
    # django-cacheops adds this method to every queryset.
    if hasattr(rows, "nocache"):
        rows = rows.nocache()
    has_cachalot = apps.is_installed("cachalot")
    with import_module("cachalot.api").cachalot_disabled() if has_cachalot else nullcontext():
        yield rows


def load_record(model: type[Model], using: str, pk: Any) -> Any:
    """The record as it is now, past any manager that might hide it, or None if it is gone."""
    found = uncached(model._base_manager.using(using).filter(pk=pk).order_by()[:1])
    return found[0] if found else None
