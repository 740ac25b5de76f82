"""Reading command-line values as people type them."""

import re
from argparse import ArgumentTypeError
from collections.abc import Mapping

from django.utils.dateparse import parse_duration

from django_jobs.api.options import clean_queue_name
from django_jobs.utils.durations import UNITS

_MEGABYTES = {"": 1, "m": 1, "mb": 1, "mib": 1, "g": 1024, "gb": 1024, "gib": 1024}


def count(text: str) -> int:
    digits = re.sub(r"[_,](?=\d{3}\b)", "", str(text).strip())
    if not digits.isdecimal() or int(digits) < 1:
        raise ArgumentTypeError(f"expected a whole number of at least 1, not {text!r}")
    return int(digits)


def duration(text: str) -> float:
    """Seconds, from "90", "1.5 h", "10m" or "1:30:00"."""
    seconds = _amount(text, {"": 1, "ms": 0.001, **UNITS})
    if seconds is None and text.count(":") == 2 and (span := parse_duration(text.strip())):
        seconds = span.total_seconds()
    if seconds is None or seconds < 0:
        raise ArgumentTypeError(
            f"expected seconds, or a duration like 90s, 10m or 2h, not {text!r}"
        )
    return seconds


def size(text: str) -> int:
    """Bytes, from megabytes such as "512", "512 MB" or "1.5G"."""
    if not (megabytes := _amount(text, _MEGABYTES)):
        raise ArgumentTypeError(f"expected megabytes, or a size like 512MB or 2GB, not {text!r}")
    return int(megabytes * 2**20)


def queue_name(text: str) -> str:
    try:
        return clean_queue_name(text, "a queue's name")
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None


def queue_names(text: str) -> list[str]:
    return [queue_name(name) for name in re.split(r"[,\s]+", text.strip(", "))]


def _amount(text: str, units: Mapping[str, float]) -> float | None:
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*([a-z]*)", str(text).strip().lower())
    return float(match[1]) * units[match[2]] if match and match[2] in units else None
