"""How values are stored: as ASCII JSON, where `{"$": tag, "v": ...}` stands for what JSON lacks.

A value comes back as it went in, or packing it raises PayloadError. Tags are kept in rows for as
long as a job is, so a tag's meaning never changes. Records and objects of the project's classes are
read as placeholders, which the reader decides whether to load.
"""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from django.db import models, router
from django.utils.functional import LazyObject, Promise
from django.utils.safestring import SafeString

from django_jobs.exceptions import PayloadError
from django_jobs.internals.objects import evaluate
from django_jobs.serialization import classes, objects, scalars, subclasses
from django_jobs.serialization.event import OMITTED, Event
from django_jobs.serialization.placeholders import Placeholder, StoredObject
from django_jobs.serialization.placeholders import Reference as Reference

MAX_DEPTH = 100
UNLIMITED = 2**62

to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_sorted_json = json.JSONEncoder(separators=(",", ":"), sort_keys=True).encode
_scan = json.JSONDecoder().scan_once  # type: ignore[attr-defined]
_ONLY_TEXT = frozenset({str})

type Resolver = Callable[[Placeholder], Any]


class Packer:
    """Turns values into what JSON can hold, giving up as soon as they outgrow the limit."""

    __slots__ = ("limit", "room")

    def __init__(self, limit: int = UNLIMITED) -> None:
        self.limit = self.room = limit

    def pack(self, value: Any, depth: int = 0) -> Any:
        kind = type(value)
        self.room -= len(value) + 1 if kind is str or kind is bytes else 1
        if self.room < 0:
            raise too_large(self.limit)
        if kind is str:
            if value.isascii() or _is_plain(value):
                return value
            return _tag("str", scalars.to_base64(value.encode(errors="surrogatepass")))
        if kind is int:
            # Python refuses to write or read an integer of thousands of decimal digits.
            return value if value.bit_length() < 2000 else _tag("int", hex(value))
        if value is None or kind is bool or kind is float:
            return value
        if kind in scalars.WRITERS:
            return {"$": kind.__name__.lower(), "v": scalars.WRITERS[kind](value)}
        if depth >= MAX_DEPTH:
            raise PayloadError(f"it contains itself or is nested over {MAX_DEPTH} levels deep")
        return self._pack_compound(value, depth + 1)

    def _pack_compound(self, value: Any, depth: int) -> Any:
        kind, pack = type(value), self.pack
        if kind is dict:
            keys = "".join(value) if _ONLY_TEXT.issuperset(map(type, value)) else None
            if keys is None or "$" in value or not (keys.isascii() or _is_plain(keys)):
                return _tag("dict", [[pack(k, depth), pack(v, depth)] for k, v in value.items()])
            self.room -= len(keys)
            return {key: pack(item, depth) for key, item in value.items()}
        if kind is frozendict:
            return _tag("frozendict", self._pack_compound(dict(value), depth))
        if kind is list:
            return [pack(item, depth) for item in value]
        if kind is tuple:
            return _tag("tuple", [pack(item, depth) for item in value])
        if kind is set or kind is frozenset:
            return _tag(kind.__name__, sorted((pack(item, depth) for item in value), key=to_json))
        if kind is Event:
            pk, data = pack(value.pk, depth), self._pack_compound(value.data, depth + 1)
            changes = pack(value.changes, depth) if value.changes else {}
            parts = [value.action, value.label, pk, data, changes, value.omitted, value.using]
            return _tag("event", parts)
        if value is OMITTED:
            return _tag("omitted", None)
        if kind is Reference:
            return _tag("record", [value.label, pack(value.pk, depth), value.using])
        if kind is StoredObject:
            return self._pack_object(value, depth)
        return self._pack_instance(value, depth)

    def _pack_instance(self, value: Any, depth: int) -> Any:
        kind: type = type(value)
        if isinstance(value, models.Model):
            return self.pack(_refer_to(value), depth)
        if isinstance(value, Promise | LazyObject):
            return self.pack(evaluate(value), depth)
        if kind is SafeString:
            return _tag("safe", self.pack(str.__str__(value), depth))
        if scalars.BUILT_FROM_TEXT.get(kind.__name__) is kind:
            return _tag(kind.__name__, self.pack(str(value), depth))
        if name := objects.kind_of(kind):
            path, signature = classes.name_of(kind)
            state = objects.KINDS[name].take_apart(value)
            return self._pack_object(StoredObject(name, path, state, signature), depth)
        if subclasses.is_incidental(kind):
            return self.pack(subclasses.as_base(value), depth)
        raise PayloadError(
            f"a value of type {kind.__qualname__} cannot be stored. Use JSON values, tuple, set, "
            "bytes, Decimal, UUID, dates and times, paths, enums, dataclasses, named tuples, "
            "pydantic models or saved model instances"
        )

    def _pack_object(self, stored: StoredObject, depth: int) -> Any:
        self.room -= len(stored.path)
        parts = [stored.kind, stored.path, self.pack(stored.state, depth)]
        return _tag("object", [*parts, stored.signature] if stored.signature else parts)


class _KeyPacker(Packer):
    """Packs equal values alike: `Size.LARGE` as "l" if it equals "l", and a safe string as text."""

    def _pack_compound(self, value: Any, depth: int) -> Any:
        # Only its class can tell what a stored member or subclass is equal to.
        if type(value) is StoredObject and value.kind in ("enum", "subclass"):
            value = value.load_if_present()
        if type(value) is frozendict:
            value = dict(value)
        return super()._pack_compound(value, depth)

    def _pack_instance(self, value: Any, depth: int) -> Any:
        kind: type = type(value)
        # Two named tuples of different classes are equal too, but they mean different things.
        if subclasses.base_of(kind) and objects.kind_of(kind) != "namedtuple":
            return self.pack(subclasses.as_base(value), depth)
        return super()._pack_instance(value, depth)

    def _pack_object(self, stored: StoredObject, depth: int) -> Any:
        # The signature changes with SECRET_KEY.
        return super()._pack_object(replace(stored, state=stored.shown_state, signature=""), depth)


def too_large(limit: int) -> PayloadError:
    return PayloadError(
        f"it takes the payload over MAX_PAYLOAD ({limit:,} bytes). "
        "Store the data elsewhere and pass its id"
    )


def dumps(value: Any, limit: int = UNLIMITED) -> str:
    text = to_json(Packer(limit).pack(value))
    if len(text) > limit:
        raise too_large(limit)
    return text


def fingerprint(value: Any) -> str:
    """The same text for equal values, whatever the order of their dicts."""

    def in_order(node: dict[str, Any]) -> dict[str, Any]:
        if node.get("$") in ("dict", "set", "frozenset"):
            node["v"].sort(key=_sorted_json)
        return node

    return _sorted_json(json.loads(to_json(_KeyPacker().pack(value)), object_hook=in_order))


def loads(text: str, resolve: Resolver = Placeholder.load) -> Any:
    """Read what `dumps` wrote. `resolve` says what stands in the place of a record or object."""
    try:
        if "$" not in text:
            return _scan(text.lstrip(), 0)[0]
        return json.loads(text, object_hook=partial(_untag, resolve))
    except PayloadError:
        raise
    except (
        ValueError,
        TypeError,
        KeyError,
        ArithmeticError,
        RecursionError,
        StopIteration,
    ) as error:
        raise PayloadError(f"The stored data cannot be read ({type(error).__name__}).") from error


def unloaded(placeholder: Placeholder) -> Placeholder:
    """For `loads`: leave records and objects as placeholders, without a query or an import."""
    return placeholder


def _is_plain(text: str) -> bool:
    # JSON would join two lone surrogates into one character.
    return not re.search("[\ud800-\udbff][\udc00-\udfff]", text)


def _tag(name: str, value: Any) -> dict[str, Any]:
    return {"$": name, "v": value}


def _untag(resolve: Resolver, node: dict[str, Any]) -> Any:
    if "$" not in node:
        return node
    value = _READERS[node["$"]](node["v"])
    return resolve(value) if isinstance(value, Placeholder) else value


def _refer_to(record: models.Model) -> Reference:
    meta = record._meta
    is_keyless = record.pk is None or (isinstance(record.pk, tuple) and None in record.pk)
    if is_keyless and not record._state.adding:
        raise PayloadError(f"this {meta.object_name} was deleted, so no worker could load it")
    if record._state.adding:
        raise PayloadError(f"this {meta.object_name} is not saved, so no worker could load it")
    pk = record.pk
    if not isinstance(pk, (int, str, tuple, *scalars.WRITERS)):
        pk = meta.pk.value_to_string(record)
    elif subclasses.base_of(type(pk)) not in (type(pk), None):
        pk = subclasses.as_base(pk)
    return Reference(meta.label_lower, pk, router.db_for_write(meta.model, instance=record))


def _read_event(parts: list[Any]) -> Event:
    action, label, pk, data, changes, omitted, using = parts
    return Event(action, label, pk, data, changes, tuple(omitted), using)


def _read_object(parts: list[Any]) -> StoredObject:
    stored = StoredObject(*parts)
    if not (type(stored.kind) is type(stored.path) is type(stored.signature) is str):
        raise TypeError("An object's kind, class and signature are text.")
    return stored


_READERS: dict[str, Callable[[Any], Any]] = {
    "dict": dict,
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "frozendict": frozendict,
    "omitted": lambda _: OMITTED,
    "event": _read_event,
    "record": lambda parts: Reference(*parts),
    "object": _read_object,
    **scalars.READERS,
}
