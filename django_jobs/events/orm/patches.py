"""The one place where Django is patched.

Django has no signal for bulk writes and sends post_save after its own commit, so the few methods
that all ORM writes pass through are wrapped. Each wrapper takes the original as its first argument,
and hands straight over to it when no handler is listening.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from django.core.serializers.base import DeserializedObject
from django.db.migrations import Migration
from django.db.models import Model, QuerySet, sql
from django.db.models.deletion import Collector

from django_jobs.events.orm import bulk, delete, save
from django_jobs.events.suppression import suppress_events


def _silently(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with suppress_events():
        return original(*args, **kwargs)


WRAPPERS: list[tuple[type, str, Callable[..., Any]]] = [
    # save(), create(), get_or_create(), update_or_create()
    (Model, "save_base", save.save_base),
    (Model, "_save_parents", save.save_parents),
    (Model, "_save_table", save.save_table),
    # Bulk writes, and the related managers that are built on them
    (QuerySet, "bulk_create", bulk.bulk_create),
    (QuerySet, "bulk_update", bulk.bulk_update),
    (QuerySet, "update", bulk.update),
    # delete(), with its cascades, SET_NULL and their kin
    (Collector, "delete", delete.delete),
    (QuerySet, "_raw_delete", delete.raw_delete),
    (sql.DeleteQuery, "delete_batch", delete.delete_batch),
    (sql.UpdateQuery, "update_batch", bulk.update_batch),
    # Fixtures, whose many-to-many links are written like any others, and migrations
    (DeserializedObject, "save", _silently),
    (Migration, "apply", _silently),
    (Migration, "unapply", _silently),
]


@functools.cache
def install() -> None:
    for owner, name, wrapper in WRAPPERS:
        setattr(owner, name, _wrap(getattr(owner, name), wrapper))


def _wrap(original: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    return method
