"""Writing without firing events."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

from django.db.models import Model

from django_jobs.api.current_job import suppressed
from django_jobs.api.definitions import JobDefinition
from django_jobs.events.declarations import Target
from django_jobs.events.handlers import Handler, find, sharing_rows_with


class suppress_events:  # noqa: N801
    """A block, or a decorator, in which writes fire none of these handlers, or none at all.

    Unless their handler is named, timers still follow the dates that lie ahead.
    """

    def __init__(self, *handlers: Target) -> None:
        self._handlers = handlers

    def __enter__(self) -> None:
        suppressed.set((*suppressed.get(), [_function(handler) for handler in self._handlers]))

    def __exit__(self, *exception: object) -> None:
        suppressed.set(suppressed.get()[:-1])

    def __call__[F: Callable[..., Any]](self, function: F) -> F:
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


@contextmanager
def unwatched() -> Iterator[None]:
    """A block whose writes are Django's alone: they fire nothing, and move no timer."""
    token = suppressed.set((*suppressed.get(), None))
    try:
        yield
    finally:
        suppressed.reset(token)


def is_silent() -> bool:
    """Whether all handlers are suppressed here and now."""
    return not all(suppressed.get())


def listening(model: type[Model]) -> tuple[Handler, ...]:
    """The handlers that a write to this model may fire, or move the timers of, here and now."""
    if None in (blocks := suppressed.get()):
        return ()
    handlers = sharing_rows_with(model)
    for block in blocks:
        handlers = tuple(h for h in handlers if (h.function not in block if block else h.timer))
    return handlers


def _function(handler: Target) -> Any:
    target = find(handler)
    if not callable(target) or (isinstance(target, type) and issubclass(target, Model)):
        raise TypeError(f"suppress_events() takes handlers or their paths, not {handler!r}.")
    return target.function if isinstance(target, JobDefinition) else target
