"""Subclasses of the built-in types, which are stored as a plain value and their attributes."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from django_jobs.exceptions import PayloadError
from django_jobs.serialization import attributes
from django_jobs.utils.project import in_project

_CLOCK = ("hour", "minute", "second", "microsecond", "tzinfo")
_DAY = ("year", "month", "day")
# Each base, and the attributes that its constructor takes, if it does not take a value of its type.
_BASES: dict[type, tuple[str, ...]] = {
    **dict.fromkeys((str, int, float, bytes, Decimal), ()),
    **dict.fromkeys((tuple, frozenset, frozendict, set, list, dict), ()),
    datetime: (*_DAY, *_CLOCK),
    date: _DAY,
    time: _CLOCK,
    timedelta: ("days", "seconds", "microseconds"),
    UUID: (),
}


def base_of(cls: type) -> type | None:
    return next((base for base in cls.__mro__ if base in _BASES), None)


def as_base(value: Any, cls: Any = None) -> Any:
    """The same value as its built-in type, or as the subclass `cls`, whose code is not called."""
    base: Any = base_of(type(value))
    cls = cls or base
    if names := _BASES[base]:
        fold = {"fold": value.fold} if "tzinfo" in names else {}
        return base.__new__(cls, *(getattr(base, name).__get__(value) for name in names), **fold)
    if base is UUID:
        return attributes.fill(object.__new__(cls), {"int": value.int, "is_safe": value.is_safe})
    if base in (set, list, dict):
        container = base.__new__(cls)
        base.__init__(container, value)
        return container
    exact: Any = {
        str: str.__str__,
        int: int.__int__,
        float: float.__float__,
        bytes: bytes.__bytes__,
    }
    return base.__new__(cls, exact.get(base, base)(value))


def covers(cls: type) -> bool:
    """False where the subclass is an accident of how the value was made: see `is_incidental`."""
    return base_of(cls) not in (None, cls) and not is_incidental(cls)


def is_incidental(cls: type) -> bool:
    """Whether a value of this subclass is sent as an equal value of its built-in type.

    That goes for libraries' dicts and lists, such as `OrderedDict` and a serializer's `data`, for
    the text inside the latter, and for the dates of a frozen clock.
    """
    base = base_of(cls)
    if base in (dict, list):
        own = [b for b in cls.__mro__ if b.__module__ not in ("builtins", "typing")]
        is_own = all(in_project(b.__module__) and "<" not in b.__qualname__ for b in own)
        # One that has several values for a key is not equal to any dict.
        if not is_own and not hasattr(cls, "getlist"):
            return True
    return base is not None and cls.__module__.partition(".")[0] in ("rest_framework", "freezegun")


def take_apart(value: Any) -> list[Any]:
    cls, plain = type(value), as_base(value)
    try:
        # A class that is written in C, or has several values for a key, holds more than we see.
        is_whole = not hasattr(cls, "getlist") and as_base(plain, cls) is not None
    except TypeError:
        is_whole = False
    if not is_whole:
        base = type(plain).__name__
        raise PayloadError(f"a {cls.__qualname__} cannot be stored. Make it a plain {base}")
    inherited = attributes.slots_of(plain.__class__)
    return [plain, {n: item for n, item in attributes.read(value).items() if n not in inherited}]


def rebuild(cls: type, state: list[Any], is_trusted: bool) -> Any:
    plain, own = state
    if type(plain) is not base_of(cls):
        raise PayloadError(f"it is no {type(plain).__name__} any more")
    return attributes.fill(as_base(plain, cls), own)
