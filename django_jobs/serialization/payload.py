"""A job's payload: `[args, kwargs]`, then its envelope if it has one.

The envelope holds "context" (what CONTEXTS captured), "trail" (the handlers that led to this job),
"scheduled_for" and "task" (what a Django task's `using()` set), each only where it applies.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from django_jobs.exceptions import PayloadError
from django_jobs.serialization import codec

Parts = tuple[list[Any], dict[str, Any], dict[str, Any]]


def encode(
    args: Sequence[Any],
    kwargs: dict[str, Any],
    envelope: dict[str, Any],
    limit: int = codec.UNLIMITED,
) -> str:
    pack = codec.Packer(limit).pack
    parts = [list(map(pack, args)), pack(kwargs) if kwargs else kwargs]
    if envelope:
        parts.append(pack(envelope))
    text = codec.to_json(parts)
    if len(text) > limit:
        raise codec.too_large(limit)
    return text


def decode(text: str, resolve: Callable[[codec.Reference], Any] = codec.unloaded) -> Parts:
    match codec.loads(text, resolve):
        # Most jobs come this way, where `list() as args` would be slower.
        case [args, kwargs] if type(args) is list and type(kwargs) is dict:
            return args, kwargs, {}
        case [list() as args, dict() as kwargs, dict() as envelope]:
            return args, kwargs, envelope
    raise PayloadError("The stored payload is not a list of arguments.")


def decode_or_empty(text: str, resolve: Callable[[codec.Reference], Any] = codec.unloaded) -> Parts:
    try:
        return decode(text, resolve)
    except PayloadError:
        return [], {}, {}


def has_records(text: str) -> bool:
    return '{"$":"record"' in text
