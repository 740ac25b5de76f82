"""Wrapping the ORM's write methods, and the check that they are as we know them."""

import functools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import django
from django.apps import apps
from django.core import checks
from django.core.serializers.base import DeserializedObject
from django.db.migrations import Migration
from django.db.models import Model, QuerySet, sql
from django.db.models.deletion import Collector

from django_jobs.events.handlers import Handler
from django_jobs.events.orm import bulk, delete, save
from django_jobs.events.orm.intercepted import Intercepted
from django_jobs.events.suppression import listening, unwatched
from django_jobs.internals.checks import HINT, parameters_of


def _of_instance(instance: Model) -> tuple[Handler, ...]:
    return listening(instance.__class__)


def _that_may_raise(instance: Model) -> tuple[Handler, ...]:
    handlers = listening(instance.__class__)
    return handlers and _running_user_code(handlers)


@functools.lru_cache(1000)
def _running_user_code(handlers: tuple[Handler, ...]) -> tuple[Handler, ...]:
    return tuple(handler for handler in handlers if handler.runs_user_code)


def _of_child(instance: Any) -> tuple[Handler, ...]:
    return listening(instance.__class__) if instance._meta.parents else ()


def _of_query(query: Any) -> tuple[Handler, ...]:
    return listening(query.model) if query.model else ()


class Patch(NamedTuple):
    owner: type
    name: str
    # Those after `self`, as they are in every Django that we have tested.
    parameters: str
    # Without a wrapper, the method's writes fire nothing.
    wrapper: Callable[[Intercepted], Any] | None = None
    # Given the method's `self`, the handlers that listen. If none does, the wrapper is skipped.
    find_handlers: Callable[[Any], tuple[Handler, ...]] = _of_query


SAVE_BASE = Patch(
    Model,
    "save_base",
    "raw, force_insert, force_update, using, update_fields",
    save.save_base,
    _that_may_raise,
)
PATCHES = [
    # save(), create(), get_or_create(), update_or_create()
    SAVE_BASE,
    Patch(
        Model,
        "_save_parents",
        "cls, using, update_fields, force_insert, updated_parents",
        save.save_parents,
        _of_child,
    ),
    Patch(
        Model,
        "_save_table",
        "raw, cls, force_insert, force_update, using, update_fields",
        save.save_table,
        _of_instance,
    ),
    # Bulk writes, and the related managers that are built on them
    Patch(
        QuerySet,
        "bulk_create",
        "objs, batch_size, ignore_conflicts, update_conflicts, update_fields, unique_fields",
        bulk.bulk_create,
    ),
    Patch(QuerySet, "bulk_update", "objs, fields, batch_size", bulk.bulk_update),
    Patch(QuerySet, "update", "", bulk.update),
    # delete(), with its cascades, SET_NULL and their kin
    Patch(Collector, "delete", "", delete.delete, delete.handlers_of),
    Patch(QuerySet, "_raw_delete", "using", delete.raw_delete),
    Patch(sql.DeleteQuery, "delete_batch", "pk_list, using", delete.delete_batch),
    Patch(sql.UpdateQuery, "update_batch", "pk_list, values, using", bulk.update_batch),
    # Fixtures, with their many-to-many links, and migrations
    Patch(DeserializedObject, "save", "save_m2m, using"),
    Patch(Migration, "apply", "project_state, schema_editor, collect_sql"),
    Patch(Migration, "unapply", "project_state, schema_editor, collect_sql"),
]

_installing = threading.Lock()
_is_installed = False


def install() -> None:
    global _is_installed
    with _installing:
        if _is_installed:
            return
        _is_installed = True
        checks.register(check_django, "django_jobs")
        # The wrappers rely on each other, so it is all of them or none.
        if all(hasattr(patch.owner, patch.name) for patch in PATCHES):
            # A library may have given a model a save_base() that calls Django's as it was before.
            models = [model for model in apps.get_models() if "save_base" in vars(model)]
            for patch in (*PATCHES, *(SAVE_BASE._replace(owner=model) for model in models)):
                setattr(patch.owner, patch.name, _wrap(patch))


def _wrap(patch: Patch) -> Callable[..., Any]:
    original: Callable[..., Any] = getattr(patch.owner, patch.name)
    wrapper, find_handlers = patch.wrapper, patch.find_handlers
    if wrapper is None:
        return unwatched()(original)
    positions = {name: index for index, name in enumerate(_parameters(patch))}

    @functools.wraps(original)
    def method(subject: Any, /, *args: Any, **kwargs: Any) -> Any:
        if handlers := find_handlers(subject):
            return wrapper(Intercepted(original, positions, subject, args, kwargs, handlers))
        return original(subject, *args, **kwargs)

    return method


def _parameters(patch: Patch) -> list[str]:
    """The names of the method's parameters in this Django."""
    return parameters_of(getattr(patch.owner, patch.name), patch.parameters)


def check_django(**kwargs: Any) -> list[checks.CheckMessage]:
    found: list[checks.CheckMessage] = []
    version = f"Django {django.get_version()}"
    for patch in PATCHES:
        method = f"{patch.owner.__name__}.{patch.name}"
        if not hasattr(patch.owner, patch.name):
            message = f"{version} has no {method}(), so no model event can fire."
            found.append(checks.Error(message, HINT, id="django_jobs.E120"))
        elif (parameters := ", ".join(_parameters(patch))) != patch.parameters:
            message = (
                f"In {version}, or a library that patches it, {method}() takes ({parameters}), "
                f"and django_jobs knows it as ({patch.parameters}). Model events may be wrong."
            )
            found.append(checks.Warning(message, HINT, id="django_jobs.W120"))
    return found
