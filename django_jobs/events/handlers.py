"""Declarations, checked and resolved into the handlers that a write to a model may fire.

Models can share rows, through proxies and inheritance, so a write to one model may fire the
handlers of another. Every write asks for them, so the answers are cached until something is
declared.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from django.apps import apps as installed_apps
from django.core.signals import setting_changed
from django.db import models
from django.db.models.signals import class_prepared
from django.utils.module_loading import import_string

from django_jobs.api import registry
from django_jobs.api.definitions import JobDefinition
from django_jobs.events import declarations
from django_jobs.events.columns import attnames, changes_at_every_save, omitted, with_companions
from django_jobs.events.declarations import At, Events, Misdeclared, On
from django_jobs.events.moments import TimerRule, rule_of
from django_jobs.serialization.event import Action, Event
from django_jobs.utils.signatures import signature_of
from django_jobs.utils.text import did_you_mean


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
    # The attnames whose change fires it.
    fields: frozenset[str]
    # The attnames that every save rewrites, such as `auto_now` ones, and that are no change to it.
    ignored: frozenset[str]
    # The attnames that are kept out of its jobs.
    omitted: tuple[str, ...]
    sees_generated: bool
    # Set for an `At`. Such a handler is not fired by the write, which only moves its timer.
    timer: TimerRule | None = None

    @property
    def rule(self) -> TimerRule:
        assert self.timer
        return self.timer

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
def timer_handlers() -> dict[str, list[Handler]]:
    """The handler of each `At` in the project, by its rule's key."""
    found = defaultdict(list)
    for model, events in _declarations(installed_apps):
        for index, (action, on) in enumerate(events.handlers):
            if isinstance(on, At) and action == "create":
                handler = resolve(model, events, index)
                found[handler.rule.key].append(handler)
    return dict(found)


@cache
def renamed_keys() -> dict[str, str]:
    """For each key that a rule had before its job was renamed, the key that it has now."""
    rules = [handler.rule for handlers in timer_handlers().values() for handler in handlers]
    return {former: rule.key for rule in rules for former in rule.former_keys}


@cache
def _declarations(apps: Any) -> list[tuple[type[models.Model], Events]]:
    everyone = [model for app in list(apps.all_models.values()) for model in app.values()]
    return [(model, events) for model in everyone for events in declarations.declared_on(model)]


def _forget(**kwargs: Any) -> None:
    _declarations.cache_clear()
    sharing_rows_with.cache_clear()
    timer_handlers.cache_clear()
    renamed_keys.cache_clear()


def _forget_moments(setting: str, **kwargs: Any) -> None:
    if setting in ("TIME_ZONE", "USE_TZ"):
        _forget()


class_prepared.connect(_forget)
declarations.changed.connect(_forget)
setting_changed.connect(_forget_moments)


def concrete(model: type[models.Model]) -> type[models.Model]:
    return model._meta.concrete_model or model


def resolve(model: type[models.Model], events: Events, index: int) -> Handler:
    action, on = events.handlers[index]
    try:
        if isinstance(on, At):
            return _resolve_at(model, events, index, on)
        if action == "due" or isinstance(on.handler, At):
            raise Misdeclared(110, 'Write timers as at=[At("field", handler)], and nothing else.')
        if on.fields is not None and (action != "update" or not on.fields):
            raise Misdeclared(105, "fields= is for update handlers, and names at least one field.")
        return _resolve_on(model, events, index, on)
    except Misdeclared as error:
        where = f"{'due' if isinstance(on, At) else action} events of {model._meta.label}"
        raise Misdeclared(error.number, f"{where}: {error}") from None


def _resolve_at(model: type[models.Model], events: Events, index: int, at: At) -> Handler:
    [attname] = attnames(model, [at.field])
    if not isinstance(target := find(at.handler), JobDefinition):
        raise Misdeclared(102, f"{_name(target)} is not a job. Decorate it with @job.")
    handler = _resolve_on(model, events, index, On(target, fields=attname, when=at.when))
    names = (target.name, *target.options.aliases)
    try:
        rule = rule_of(at, model._meta.get_field(attname), handler.label, names)
    except (TypeError, ValueError) as error:
        raise Misdeclared(110, str(error)) from None
    # `when` is asked when the timer runs.
    return replace(handler, timer=rule, when=None, fields=frozenset([attname]))


def _resolve_on(model: type[models.Model], events: Events, index: int, on: On) -> Handler:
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
    named = with_companions(model, attnames(model, on.fields or ()))
    columns = model._meta.concrete_fields
    ignored = frozenset(f.attname for f in columns if changes_at_every_save(f)) - named
    fields = named or frozenset(f.attname for f in columns) - ignored
    return Handler(
        origin=(model, events, index),
        action=events.handlers[index][0],
        label=model._meta.label_lower,
        model=concrete(model),
        table=concrete(model)._meta.label_lower,
        name=name,
        function=function,
        job=None if on.inline else job,
        when=on.when,
        fields=fields,
        ignored=ignored,
        omitted=omitted(model, events),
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
