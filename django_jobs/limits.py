"""Limits, and the templates that name limits and keys."""

from __future__ import annotations

import re
import string
from collections.abc import Mapping
from typing import Any

from django.db import models

from django_jobs import codec
from django_jobs.durations import UNITS

_RATE = re.compile(r"(\d+)\s*(?:/|per\s)\s*(\d*)\s*([a-z]+)")


class _Formatter(string.Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        # A record's str() need not be unique, and a container's depends on its order.
        if isinstance(value, models.Model):
            return str(value.pk)
        if isinstance(value, dict | list | tuple | set | frozenset):
            return codec.fingerprint(value)
        return format(value, format_spec)


_formatter = _Formatter()


def template_fields(template: object) -> set[str]:
    """The names that a template reads: `{"order"}` for "{order.shop_id}"."""
    if not isinstance(template, str) or not template.strip():
        raise TypeError(f'A key or limit is named by text such as "{{shop_id}}", not {template!r}.')
    try:
        fields = [field for _, field, _, _ in _formatter.parse(template) if field is not None]
    except ValueError as error:
        raise ValueError(f"The template {template!r} is malformed: {error}.") from None
    return {re.split(r"[.\[]", field)[0].strip() for field in fields}


def fill(template: str, values: Mapping[str, Any]) -> str:
    try:
        return _formatter.vformat(re.sub(r"{\s+|\s+}", _tighten, template), (), values)
    except (LookupError, AttributeError, TypeError) as error:
        raise ValueError(f"The template {template!r} cannot be filled: {error!r}.") from error


def _tighten(match: re.Match[str]) -> str:
    return match[0].strip()


class Limit:
    """Caps how many jobs run at once, or start in any one period, across all workers."""

    def __init__(self, name: str, *, concurrency: int | None = None, rate: str | None = None):
        self.name = name
        self.fields = template_fields(name)
        self.concurrency = concurrency
        self.rate = rate
        if concurrency is None and rate is None:
            raise ValueError(f"Limit({name!r}) needs concurrency=, rate= or both.")
        if concurrency is not None and (type(concurrency) is not int or concurrency < 1):
            raise ValueError(
                f"Limit({name!r}): concurrency must be 1 or more, not {concurrency!r}."
            )
        self.starts, self.period = (0, 0) if rate is None else self._parse(rate)

    def __repr__(self) -> str:
        return f"Limit({self.name!r}, concurrency={self.concurrency}, rate={self.rate!r})"

    def _parse(self, rate: str) -> tuple[int, int]:
        match = _RATE.fullmatch(str(rate).strip().lower())
        if match and match[3] in UNITS:
            starts, period = int(match[1]), int(match[2] or 1) * UNITS[match[3]]
            if starts and 0 < period <= 366 * 86400:
                return starts, period
        raise ValueError(
            f'Limit({self.name!r}): write the rate like "10/s", "100/m", "5/15m", "1000/h" '
            f'or "50/d", not {rate!r}.'
        )
