"""The insides of model instances, lazy values, signals and management commands."""

from typing import Any

from django.db.models.base import Model, ModelState
from django.dispatch import Signal
from django.utils.functional import LazyObject, empty


def as_loaded[M: Model](model: type[M], values: dict[str, Any], using: str) -> M:
    """An instance like one from a query, made without `__init__`. `values` has every column."""
    instance = model.__new__(model)
    instance.__dict__ = values
    instance._state = ModelState()
    instance._state.adding, instance._state.db = False, using
    return instance


def evaluate(lazy: Any) -> Any:
    """The value behind a `LazyObject`, or behind what `lazy()` returns."""
    if isinstance(lazy, LazyObject):
        if lazy._wrapped is empty:
            lazy._setup()
        return lazy._wrapped
    # What `lazy()` makes need not be text.
    return lazy._proxy____cast() if hasattr(lazy, "_proxy____cast") else str(lazy)


def has_other_receiver(signal: Signal, known: object) -> bool:
    """Whether anything but that function is connected, for whatever sender."""
    return any(key != id(known) for (key, _), *_ in signal.receivers)


def redirect_output(command: Any, stream: object) -> None:
    """Point the `stdout` and `stderr` that a command has already at another stream."""
    command.stdout._out = command.stderr._out = stream
