"""Telling quickly that no language or time zone has been activated."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial

from django.utils import timezone
from django.utils.translation import trans_real


def language_probe() -> Callable[[], object]:
    return _probe(trans_real)


def time_zone_probe() -> Callable[[], object]:
    return _probe(timezone)


def _probe(module: object) -> Callable[[], object]:
    """A quick test, which is false if this module's `activate()` has never run in this context.

    Django takes its slowest path when nothing is active. Asking it for the language and the time
    zone would be two thirds of `prepare()` in the benchmark's bulk enqueue. If its storage is not
    as we know it, the test is always true.
    """
    storage = getattr(getattr(module, "_active", None), "_storage", None)
    variable = getattr(storage, "_data", None)
    return partial(variable.get, None) if isinstance(variable, ContextVar) else lambda: True
