"""Converting a typed JSON value to the type that a job's parameter is annotated with."""

import inspect
import sys
import types
import typing
from annotationlib import Format, call_evaluate_function
from collections import Counter, abc
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from django import forms
from django.apps import apps
from django.core.exceptions import ValidationError
from django.db import models
from django.utils.translation import gettext

from django_jobs.api.access import Viewer
from django_jobs.utils.query_caches import uncached
from django_jobs.utils.signatures import annotation_of

_FIELD_FOR: dict[type, type[forms.Field]] = {
    int: forms.IntegerField,
    float: forms.FloatField,
    Decimal: forms.DecimalField,
    UUID: forms.UUIDField,
    date: forms.DateField,
    datetime: forms.DateTimeField,
    time: forms.TimeField,
    timedelta: forms.DurationField,
}
TYPED_AS_TEXT = _FIELD_FOR.keys() - {int, float}
_COLLECTION_FOR: dict[Any, type] = {
    **{kind: kind for kind in (list, tuple, set, frozenset)},
    **dict.fromkeys([abc.Sequence, abc.Collection, abc.Iterable], list),
}


def hint_of(function: Callable[..., Any], parameter: str) -> Any:
    """The parameter's type, or None if it is unknown.

    An annotation may name a type that is imported only for type checkers. The usual ones are
    supplied here, and any other costs only its own parameter the conversion.
    """
    if (annotation := annotation_of(function, parameter)) is None:
        return None
    inner = inspect.unwrap(function)
    variables = {each.__name__: each for each in getattr(inner, "__type_params__", ())}
    return _evaluate(annotation, getattr(inner, "__globals__", {}) | variables)


def _evaluate(annotation: Any, own_names: Mapping[str, Any]) -> Any:
    kinds = [*_FIELD_FOR, *_COLLECTION_FOR, *apps.get_models()]
    counts = Counter(kind.__name__ for kind in kinds)
    names = {kind.__name__: kind for kind in kinds if counts[kind.__name__] == 1}
    alone = types.SimpleNamespace(__annotations__={"hint": annotation})
    with suppress(Exception):
        return typing.get_type_hints(alone, {**names, **own_names})["hint"]
    return None


def _unaliased(hint: Any) -> Any:
    """What a `type` alias stands for or a type variable is bound to. Other hints are kept."""
    if isinstance(hint, typing.TypeVar) and hint.evaluate_bound:
        return _unaliased(call_evaluate_function(hint.evaluate_bound, Format.FORWARDREF))
    alias: Any = typing.get_origin(hint) or hint
    if not isinstance(alias, typing.TypeAliasType):
        return hint
    names = vars(sys.modules[alias.__module__ or "builtins"]).copy()
    names |= zip(
        (each.__name__ for each in alias.__type_params__), typing.get_args(hint), strict=False
    )
    return _unaliased(_evaluate(call_evaluate_function(alias.evaluate_value, Format.STRING), names))


def convert(typed: Any, hint: Any, viewer: Viewer) -> Any:
    """Raises ValidationError. `viewer` may name only records of models that they may view."""
    hint = _unaliased(hint)
    kind, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind is typing.Union:
        return _either(typed, tuple(map(_unaliased, parts)), viewer)
    if kind is typing.Literal:
        return _choice(typed, [(value, value) for value in parts])
    if not isinstance(kind, type):
        return typed
    if kind in _COLLECTION_FOR:
        return _collection(typed, kind, parts, viewer)
    if kind in (dict, frozendict, abc.Mapping):
        if not isinstance(typed, dict):
            raise ValidationError(gettext('Enter names and values, like {"size": 5}.'))
        keys, values = parts if len(parts) == 2 else (None, None)
        items = {convert(k, keys, viewer): convert(v, values, viewer) for k, v in typed.items()}
        return frozendict(items) if kind is frozendict else items
    return typed if type(typed) is kind else _single(typed, kind, viewer)


def _single(typed: Any, kind: type, viewer: Viewer) -> Any:
    if issubclass(kind, models.Model):
        return _record(typed, kind, viewer)
    if issubclass(kind, Enum):
        by_value = [member for member in kind if member.value == typed]
        return by_value[0] if by_value else _choice(typed, list(kind.__members__.items()))
    if kind in _FIELD_FOR:
        return _FIELD_FOR[kind]().clean(None if typed is None else str(typed))
    if kind is str:
        raise ValidationError(gettext("Enter text, in double quotes."))
    if kind is bool:
        raise ValidationError(gettext("Enter true or false, without quotes."))
    return typed


def _either(typed: Any, hints: tuple[Any, ...], viewer: Viewer) -> Any:
    """The value as it is if that fits, or else as the first type that takes it."""
    if type(typed) in hints:
        return typed
    errors = []
    for hint in hints:
        if hint is not types.NoneType and not isinstance(hint, sentinel):
            try:
                return convert(typed, hint, viewer)
            except ValidationError as error:
                errors.append(error)
    raise errors[0] if errors else ValidationError(gettext("Leave this argument out."))


def _choice(typed: Any, choices: list[tuple[Any, Any]]) -> Any:
    """The value whose name was typed, in any case unless that leaves a doubt."""
    for spell in (repr, lambda name: str(name).strip().casefold()):
        found = [value for name, value in choices if spell(name) == spell(typed)]
        if len(found) == 1:
            return found[0]
    names = ", ".join(str(name) for name, _ in choices)
    raise ValidationError(gettext("Choose one of %s.") % names)


def _collection(typed: Any, kind: type, hints: tuple[Any, ...], viewer: Viewer) -> Any:
    if not isinstance(typed, list | tuple):
        raise ValidationError(gettext("Enter a list, like [1, 2]."))
    if kind is not tuple or not hints or ... in hints:
        hints = (hints[:1] or (None,)) * len(typed)
    if len(hints) != len(typed):
        raise ValidationError(gettext("Enter a list of %d values.") % len(hints))
    return _COLLECTION_FOR[kind](convert(*pair, viewer) for pair in zip(typed, hints, strict=True))


def _record(pk: Any, model: type[models.Model], viewer: Viewer) -> models.Model:
    meta = model._meta
    values = {"model": meta.verbose_name, "id": pk}
    if not viewer.may_view(meta.label_lower):
        raise ValidationError(gettext("You may not view any %(model)s.") % values)
    with suppress(ValidationError, TypeError, ValueError, OverflowError):
        # As text, since Django would take both 1.5 and true for the id 1.
        key = pk if isinstance(pk, list) else str(pk)
        if found := uncached(model._default_manager.filter(pk=key)[:1]):
            record: models.Model = found[0]
            return record
    raise ValidationError(gettext("There is no %(model)s with the id %(id)s.") % values)
