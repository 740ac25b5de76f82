"""A job's payload: `[args, kwargs]`, then its envelope if it has one.

The envelope holds what travels with a job besides its arguments, each entry only where it applies:
"context" (what CONTEXTS captured), "meta", "trail" (the handlers that led to this job), and the
entries that one feature writes and reads for itself, such as a schedule's "scheduled_for".
"""

from collections.abc import Sequence
from json.encoder import encode_basestring_ascii as _quote
from typing import Any

from django_jobs.exceptions import PayloadError
from django_jobs.serialization import codec

type Parts = tuple[list[Any], dict[str, Any], dict[str, Any]]


def encode(
    args: Sequence[Any],
    kwargs: dict[str, Any],
    envelope: dict[str, Any],
    limit: int = codec.UNLIMITED,
) -> str:
    text = None if envelope else _encode_plain(args, kwargs, limit)
    if text is None:
        pack = codec.Packer(limit).pack
        parts = [list(map(pack, args)), pack(kwargs) if kwargs else kwargs]
        if envelope:
            parts.append(pack(envelope))
        text = codec.to_json(parts)
    if len(text) > limit:
        raise codec.too_large(limit)
    return text


def _encode_plain(args: Sequence[Any], kwargs: dict[str, Any], limit: int) -> str | None:
    """The same text as the codec's, if every argument is ASCII text or a machine-sized integer.

    Setting up a packer and a JSON encoder would be a large part of the benchmark's bulk enqueue.
    """
    parts = []
    for value in (*args, *kwargs.values()) if kwargs else args:
        kind = type(value)
        if kind is int and value.bit_length() < 64:
            parts.append(f"{value}")
        elif kind is str and value.isascii() and len(value) < limit:
            parts.append(_quote(value))
        else:
            return None
    if not kwargs:
        return f"[[{','.join(parts)}],{{}}]"
    named = []
    for name, part in zip(kwargs, parts[len(args) :], strict=True):
        if type(name) is not str or not name.isidentifier():
            return None
        named.append(f"{_quote(name)}:{part}")
    return f"[[{','.join(parts[: len(args)])}],{{{','.join(named)}}}]"


def decode(text: str, resolve: codec.Resolver = codec.unloaded) -> Parts:
    return split(codec.loads(text, resolve))


def split(parts: Any) -> Parts:
    """A payload that the codec has read, as its arguments, keyword arguments and envelope."""
    if type(parts) is list and 2 <= len(parts) <= 3:
        args, kwargs, envelope = parts[0], parts[1], parts[2] if len(parts) == 3 else {}
        if type(args) is list and type(kwargs) is dict and type(envelope) is dict:
            return args, kwargs, envelope
    raise PayloadError("The stored payload is not a list of arguments.")


def decode_or_empty(text: str, resolve: codec.Resolver = codec.unloaded) -> Parts:
    try:
        return decode(text, resolve)
    except PayloadError:
        return [], {}, {}


def has_records(text: str) -> bool:
    """Whether reading it gives placeholders, for records or for objects, that need loading."""
    return "$" in text and ('{"$":"record"' in text or '{"$":"object"' in text)
