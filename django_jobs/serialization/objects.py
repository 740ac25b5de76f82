"""Taking an object apart into plain values, and putting it together again.

Each kind of object below says which classes it covers, what it stores and how it is rebuilt. An
object is rebuilt as `copy` would do it, by filling an empty instance: no constructor or validator
runs. So the value is not changed by being cleaned twice, and an edited row calls nothing.
"""

import dataclasses
import enum
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from types import MemberDescriptorType
from typing import Any, NamedTuple

from django.utils.datastructures import MultiValueDict

from django_jobs.exceptions import PayloadError
from django_jobs.serialization import attributes, classes, subclasses


class Kind(NamedTuple):
    covers: Callable[[type], bool]
    take_apart: Callable[[Any], Any]
    # Takes the class, the stored state, and whether the class's default factories may be called.
    rebuild: Callable[[Any, Any, bool], Any]


@lru_cache(maxsize=1024)
def kind_of(cls: type) -> str | None:
    return next((name for name, kind in KINDS.items() if kind.covers(cls)), None)


def rebuild(kind: str, path: str, signature: str, state: Any) -> Any:
    cls, name = classes.find(path, signature), path.replace(":", ".")
    is_trusted = classes.is_trusted(path, signature)
    try:
        if kind_of(cls) != kind or (hasattr(cls, "__del__") and not is_trusted):
            raise PayloadError("it is another kind of class now")
        return KINDS[kind].rebuild(cls, state, is_trusted)
    except Exception as error:
        # Only our own messages are sure to quote no value.
        reason = error if isinstance(error, PayloadError) else type(error).__name__
        raise PayloadError(f"The stored value no longer fits the class {name}: {reason}.") from None


# Enums


def _member_name(member: enum.Enum) -> Any:
    # A combination of flags has no name of its own.
    return member._name_ if member._name_ in type(member).__members__ else member._value_


def _member(cls: type[enum.Enum], name: Any, is_trusted: bool) -> enum.Enum:
    if isinstance(name, str) and name in cls.__members__:
        return cls.__members__[name]
    if type(name) is int and issubclass(cls, enum.Flag):
        return cls(name)
    raise PayloadError(f"it has no member {name}")


# Named tuples


def _named_tuple(cls: Any, state: dict[str, Any], is_trusted: bool) -> Any:
    values = cls._field_defaults | state
    for name in values.keys() ^ set(cls._fields):
        raise attributes.no_such_field(name) if name in values else _new_field(name)
    return tuple.__new__(cls, [values[name] for name in cls._fields])


def _is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_field_defaults")


# Dataclasses, attrs classes and pydantic models


def _has_fields(cls: type) -> bool:
    declares = dataclasses.is_dataclass(cls) or hasattr(cls, "__attrs_attrs__")
    # One that is also a dict or an exception holds more than its attributes.
    is_plain = all(base is object or base.__module__ != "builtins" for base in cls.__mro__)
    return is_plain and (declares or _is_pydantic(cls, "BaseModel"))


def _is_pydantic(cls: type, *names: str) -> bool:
    return any(b.__name__ in names and b.__module__.startswith("pydantic") for b in cls.__mro__)


def _with_fields(cls: Any, state: dict[str, Any], is_trusted: bool) -> Any:
    """A deploy may have added a field, which then takes its default."""
    added = {}
    for name, default in _defaults(cls):
        if name not in state:
            if default is None or not is_trusted:
                raise _new_field(name)
            added[name] = default()
    return attributes.fill(object.__new__(cls), state | added)


def _defaults(cls: Any) -> Iterator[tuple[str, Callable[[], Any] | None]]:
    """Each field that an instance must have, and what makes its default if it has one."""
    if dataclasses.is_dataclass(cls):
        for field in dataclasses.fields(cls):
            attribute = attributes.of_class(cls, field.name)  # type: ignore[arg-type]
            if hasattr(attribute, "__set__") and not isinstance(attribute, MemberDescriptorType):
                continue  # A descriptor keeps the value under a name of its own.
            if field.default_factory is not dataclasses.MISSING:
                yield field.name, field.default_factory
            elif field.default is not dataclasses.MISSING:
                yield field.name, partial(getattr, field, "default")
            elif field.init:
                yield field.name, None
    elif hasattr(cls, "__attrs_attrs__"):
        yield from ((field.name, None) for field in cls.__attrs_attrs__ if field.init)
    elif hasattr(cls, "model_fields"):
        for name, info in cls.model_fields.items():
            default = partial(info.get_default, call_default_factory=True)
            yield name, None if info.is_required() else default
    else:
        for name, info in cls.__fields__.items():
            yield name, None if info.required else info.get_default


def _new_field(name: str) -> PayloadError:
    return PayloadError(f'its field "{name}" is new, and needs a default')


# Pydantic's secrets and URLs, which are the usual fields of its models


def _is_pydantic_text(cls: type) -> bool:
    names = ("SecretStr", "SecretBytes", "Url", "MultiHostUrl", "_BaseUrl", "_BaseMultiHostUrl")
    return cls.__module__.startswith("pydantic") and _is_pydantic(cls, *names)


def _pydantic_text(value: Any) -> Any:
    return value.get_secret_value() if hasattr(value, "get_secret_value") else str(value)


# QueryDict


def _is_multi_value_dict(cls: type) -> bool:
    return cls in (MultiValueDict, getattr(sys.modules.get("django.http"), "QueryDict", None))


def _multi_value_dict(cls: Any, lists: dict[str, list[Any]], is_trusted: bool) -> Any:
    value = cls() if cls is MultiValueDict else cls(mutable=True)
    for key, items in lists.items():
        value.setlist(key, items)
    return value


# The names are stored. The first kind that covers a class is the one that applies.
KINDS = {
    "enum": Kind(lambda cls: issubclass(cls, enum.Enum), _member_name, _member),
    "namedtuple": Kind(
        _is_named_tuple, lambda value: dict(zip(value._fields, value, strict=True)), _named_tuple
    ),
    "fields": Kind(_has_fields, attributes.read, _with_fields),
    "text": Kind(_is_pydantic_text, _pydantic_text, lambda cls, text, is_trusted: cls(text)),
    "lists": Kind(_is_multi_value_dict, lambda value: dict(value.lists()), _multi_value_dict),
    "subclass": Kind(subclasses.covers, subclasses.take_apart, subclasses.rebuild),
}
