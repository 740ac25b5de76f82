"""Writing without firing events."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from django.db.models import Model

from django_jobs.api.definitions import JobDefinition
from django_jobs.events.declarations import Target
from django_jobs.events.handlers import Handler, find, sharing_rows_with

F = TypeVar("F", bound=Callable[..., Any])

# For each block that is open, the functions that it silences. An empty one silences all.
_blocks: ContextVar[tuple[list[Any], ...]] = ContextVar("django_jobs.suppressed", default=())


class suppress_events:  # noqa: N801
    """A block, or a decorator, in which writes fire none of these handlers, or none at all."""

    def __init__(self, *handlers: Target) -> None:
        self._handlers = handlers

    def __enter__(self) -> None:
        _blocks.set((*_blocks.get(), [_function(handler) for handler in self._handlers]))

    def __exit__(self, *exception: object) -> None:
        _blocks.set(_blocks.get()[:-1])

    def __call__(self, function: F) -> F:
        if not callable(function):
            raise TypeError("As a decorator it needs its brackets: @suppress_events().")

        def quiet(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        async def quiet_async(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        wrapper = quiet_async if inspect.iscoroutinefunction(function) else quiet
        return cast(F, functools.wraps(function)(wrapper))


def listening(model: type[Model]) -> tuple[Handler, ...]:
    """The handlers that a write to this model may fire here and now."""
    if (blocks := _blocks.get()) and not all(blocks):
        return ()
    handlers = sharing_rows_with(model)
    for block in blocks:
        handlers = tuple(handler for handler in handlers if handler.function not in block)
    return handlers


def _function(handler: Target) -> Any:
    target = find(handler)
    if not callable(target) or (isinstance(target, type) and issubclass(target, Model)):
        raise TypeError(f"suppress_events() takes handlers or their paths, not {handler!r}.")
    return target.function if isinstance(target, JobDefinition) else target
