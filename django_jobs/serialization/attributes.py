"""Reading and setting an object's attributes directly, so that none of its class's code runs."""

from functools import cached_property, lru_cache
from types import MemberDescriptorType
from typing import Any

from django.utils import functional

from django_jobs.exceptions import PayloadError


@lru_cache(maxsize=1024)
def slots_of(cls: type) -> dict[str, MemberDescriptorType]:
    return {
        name: slot
        for base in reversed(cls.__mro__)
        for name, slot in vars(base).items()
        if isinstance(slot, MemberDescriptorType) and "__slots__" in vars(base)
    }


def read(value: Any) -> dict[str, Any]:
    cls: type = type(value)
    caches = (cached_property, functional.cached_property)
    state = {
        name: item
        for name, item in getattr(value, "__dict__", {}).items()
        if name != "__orig_class__" and not isinstance(of_class(cls, name), caches)
    }
    for name, slot in slots_of(cls).items():
        try:
            state[name] = slot.__get__(value)
        except AttributeError:
            continue
    return state


def of_class(cls: type, name: str) -> Any:
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)


def fill(value: Any, state: dict[str, Any]) -> Any:
    cls: type = type(value)
    slots = slots_of(cls)
    for name, item in state.items():
        if name in slots:
            slots[name].__set__(value, item)
        elif cls.__dictoffset__:
            vars(value)[name] = item
        else:
            raise no_such_field(name)
    return value


def no_such_field(name: str) -> PayloadError:
    return PayloadError(f'it has no field "{name}" any more')
