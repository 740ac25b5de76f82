"""How each single value that JSON lacks is written under its tag, and read back."""

import base64
import ipaddress
import pathlib
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from django.utils.safestring import SafeString

from django_jobs.exceptions import PayloadError


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _write_clock(value: datetime | time) -> list[Any]:
    zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
    return [value.isoformat(), zone, value.fold]


def _read_clock(kind: type[datetime | time], parts: list[Any]) -> datetime | time:
    text, zone, fold = parts
    value = kind.fromisoformat(text)
    return value.replace(tzinfo=ZoneInfo(zone) if zone else value.tzinfo, fold=fold)


def _read_path(kind: type[pathlib.PurePath], text: str) -> pathlib.PurePath:
    try:
        return kind(text)
    except NotImplementedError:
        raise PayloadError(f"A {kind.__name__} cannot be used on this system.") from None


_PATHS = (pathlib.PosixPath, pathlib.WindowsPath, pathlib.PurePosixPath, pathlib.PureWindowsPath)
_ADDRESSES = [f"IPv{v}{what}" for v in "46" for what in ("Address", "Network", "Interface")]
# The standard library's classes that `str()` and the constructor take there and back.
BUILT_FROM_TEXT: dict[str, type] = {
    kind.__name__: kind for kind in (*_PATHS, *(getattr(ipaddress, name) for name in _ADDRESSES))
}

# The tag of each is its name in lower case.
WRITERS: dict[type, Callable[[Any], Any]] = {
    datetime: _write_clock,
    date: date.isoformat,
    time: _write_clock,
    timedelta: lambda value: [value.days, value.seconds, value.microseconds],
    Decimal: str,
    UUID: str,
    bytes: to_base64,
}

READERS: dict[str, Callable[[Any], Any]] = {
    "datetime": lambda parts: _read_clock(datetime, parts),
    "date": date.fromisoformat,
    "time": lambda parts: _read_clock(time, parts),
    "timedelta": lambda parts: timedelta(*parts),
    "decimal": Decimal,
    "uuid": lambda text: UUID(str(text)),
    "bytes": base64.b64decode,
    "str": lambda text: base64.b64decode(text).decode(errors="surrogatepass"),
    "int": lambda text: int(text, 16),
    "safe": SafeString,
    **BUILT_FROM_TEXT,
    **{kind.__name__: partial(_read_path, kind) for kind in _PATHS},
}
