"""Declarations, checked and resolved into the handlers that a write to a model may fire."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from django.core.exceptions import FieldDoesNotExist, ImproperlyConfigured
from django.db import models
from django.db.models.signals import class_prepared
from django.utils.module_loading import import_string

from django_jobs.api import registry
from django_jobs.api.definitions import JobDefinition, signature_of
from django_jobs.events import declarations
from django_jobs.events.declarations import Events
from django_jobs.serialization.event import Action, Event
from django_jobs.serialization.masking import is_secret
from django_jobs.utils.text import did_you_mean

_TEXT_TYPES = {"CharField", "TextField", "UUIDField", "JSONField", "ArrayField", "HStoreField"}


class Misdeclared(ImproperlyConfigured):
    """A mistake in a declaration. The system check reports it under this number."""

    def __init__(self, number: int, message: str) -> None:
        super().__init__(message)
        self.number = number


@dataclass(frozen=True, eq=False, slots=True)
class Handler:
    # The same for a handler that a write reaches through several of its models.
    origin: tuple[type[models.Model], Events, int]
    action: Action
    # The declaring model's label, then the concrete model that has its rows and that one's label.
    label: str
    model: type[models.Model]
    table: str
    name: str
    function: Callable[[Event], object]
    # None for an inline handler.
    job: JobDefinition[..., Any] | None
    when: Callable[[Event], object] | None
    # Attnames: those whose change fires it, the auto_now ones that are no change to it,
    # and those kept out of its jobs.
    fields: frozenset[str]
    ignored: frozenset[str]
    omitted: tuple[str, ...]
    sees_generated: bool

    def sees(self, attnames: Iterable[str]) -> bool:
        """Whether a write of these columns could fire it as an update."""
        return self.action == "update" and (
            self.sees_generated or not self.fields.isdisjoint(attnames)
        )

    @property
    def runs_user_code(self) -> bool:
        return self.job is None or self.when is not None


@cache
def sharing_rows_with(model: type[models.Model]) -> tuple[Handler, ...]:
    """The handlers of the model and of its proxies, parents, children and their kin."""
    # A migration's models inherit mixins, and with them declarations.
    if model.__module__ == "__fake__":
        return ()
    family = (concrete(model), *concrete(model)._meta.all_parents)
    return tuple(
        resolve(other, events, index)
        for other, events in _declarations(model._meta.apps)
        if issubclass(other, family)
        for index in range(len(events.handlers))
    )


@cache
def _declarations(apps: Any) -> list[tuple[type[models.Model], Events]]:
    everyone = [model for app in list(apps.all_models.values()) for model in app.values()]
    return [(model, events) for model in everyone for events in declarations.declared_on(model)]


def _forget(**kwargs: Any) -> None:
    _declarations.cache_clear()
    sharing_rows_with.cache_clear()


class_prepared.connect(_forget)
declarations.changed.connect(_forget)


def concrete(model: type[models.Model]) -> type[models.Model]:
    return model._meta.concrete_model or model


def resolve(model: type[models.Model], events: Events, index: int) -> Handler:
    action, on = events.handlers[index]
    try:
        target = find(on.handler)
        job = target if isinstance(target, JobDefinition) else None
        function = job.function if job else target
        name = job.name if job else _name(function)
        if not (job or on.inline):
            raise Misdeclared(
                102, f"{name} is not a job. Decorate it with @job, or use On(..., inline=True)."
            )
        _check_signature(function, name, may_be_async=not on.inline)
        if on.when is not None:
            _check_signature(on.when, f"when={_name(on.when)}", may_be_async=False)
        if on.fields is not None and (action != "update" or not on.fields):
            raise Misdeclared(105, "fields= is for update handlers, and names at least one field.")
        named = _attnames(model, on.fields or ())
        omitted = _omitted(model, events)
    except Misdeclared as error:
        raise Misdeclared(
            error.number, f"{action} events of {model._meta.label}: {error}"
        ) from None
    columns = model._meta.concrete_fields
    ignored = frozenset(f.attname for f in columns if getattr(f, "auto_now", False)) - named
    fields = named or frozenset(f.attname for f in columns) - ignored
    return Handler(
        origin=(model, events, index),
        action=action,
        label=model._meta.label_lower,
        model=concrete(model),
        table=concrete(model)._meta.label_lower,
        name=name,
        function=function,
        job=None if on.inline else job,
        when=on.when,
        fields=fields,
        ignored=ignored,
        omitted=omitted,
        sees_generated=any(f.generated and f.attname in fields for f in columns),
    )


def find(handler: Any) -> Any:
    """What a job's name or a dotted path stands for."""
    if not isinstance(handler, str):
        return handler
    path = handler.strip()
    try:
        return registry.find(path) or import_string(path)
    except ImportError as error:
        module = path.rpartition(".")[0]
        neighbours = [f"{module}.{name}" for name in registry.globals_of(module)]
        hint = did_you_mean(path, [*registry.definitions, *neighbours])
        raise Misdeclared(101, f'There is no handler "{path}" ({error}).{hint}') from None


def _name(function: Any) -> str:
    if hasattr(function, "__qualname__"):
        return f"{function.__module__}.{function.__qualname__}"
    return repr(function)


def _check_signature(function: Any, name: str, *, may_be_async: bool) -> None:
    if inspect.iscoroutinefunction(function) and not may_be_async:
        raise Misdeclared(103, f"{name} runs inside the write, so it cannot be async.")
    try:
        signature_of(function).bind("event")
    except TypeError as error:
        raise Misdeclared(
            103, f"{name} must be callable with the event as its only argument: {error}."
        ) from None


def _attnames(model: type[models.Model], names: Iterable[Any]) -> frozenset[str]:
    meta = model._meta
    known = {name: f.attname for f in meta.concrete_fields for name in (f.name, f.attname)}
    names = [str(name).strip() for name in names]
    for name in names:
        if name not in known:
            hint = did_you_mean(name, known)
            if any(f.name == name for f in meta.many_to_many):
                hint = f" For its links, use watch({meta.object_name}.{name}.through, ...)."
            raise Misdeclared(104, f'{meta.object_name} has no column "{name}".{hint}')
    return frozenset(known[name] for name in names)


def _omitted(model: type[models.Model], events: Events) -> tuple[str, ...]:
    include, exclude = _attnames(model, events.include), _attnames(model, events.exclude)
    if both := include & exclude:
        raise Misdeclared(105, f'"{min(both)}" is in both include and exclude. Keep one.')
    return tuple(
        f.attname
        for f in model._meta.concrete_fields
        if f.attname in exclude or (f.attname not in include and _is_private(f))
    )


def _is_private(field: Any) -> bool:
    if field.is_relation:
        # Django's own checks report a key that points nowhere.
        with suppress(ValueError, FieldDoesNotExist):
            return _is_private(field.target_field)
        return False
    # What is encrypted in its own table would lie in the queue in the clear.
    if any("encrypt" in kind.__name__.lower() for kind in type(field).__mro__):
        return True
    stored = field.output_field if field.generated else field
    kind = stored.get_internal_type()
    is_text = kind in _TEXT_TYPES or isinstance(stored, models.CharField | models.TextField)
    return kind == "BinaryField" or (is_text and is_secret(field.name))
