"""The templates that name keys, limits and groups, such as 'crm:{tenant_id}'."""

import enum
import re
import string
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import cache
from typing import Any

from django.db import models

from django_jobs.serialization import codec

_formatter = string.Formatter()


def template_fields(template: object) -> set[str]:
    """The names that a template reads: `{"order"}` for "{order.shop_id}"."""
    if not isinstance(template, str) or not template.strip():
        raise TypeError(
            f'A key, limit or group is named by text such as "{{shop_id}}", not {template!r}.'
        )
    try:
        fields = [field for _, field, _, _ in _parse(template) if field is not None]
    except ValueError as error:
        raise ValueError(f"The template {template!r} is malformed: {error}.") from None
    names = {re.split(r"[.\[]", field)[0] for field in fields}
    if not all(name.isidentifier() for name in names):
        raise ValueError(
            f'The template {template!r} must name what it reads, as "{{shop_id}}" does.'
        )
    return names


def pattern(template: str) -> str:
    """The template without the names of its fields. Two with one pattern can come out alike."""
    return "".join(text + "{}" * bool(field) for text, field, _, _ in _parse(template))


def fill_text(template: str, values: Mapping[str, Any]) -> str:
    return "".join(text for _, text in fill(template, values))


def fill(template: str, values: Mapping[str, Any]) -> list[tuple[Any, str]]:
    """The template piece by piece: each value that it reads or its own text, and that as text."""
    try:
        return list(_pieces(template, values))
    except (LookupError, AttributeError, TypeError, ValueError) as error:
        raise ValueError(f"The template {template!r} cannot be filled: {error!r}.") from error


@cache
def _parse(template: str) -> list[tuple[str, str | None, str | None, str | None]]:
    return [
        (text, field and field.strip(), spec and spec.strip(), conversion)
        for text, field, spec, conversion in _formatter.parse(template.strip())
    ]


def _pieces(template: str, values: Mapping[str, Any]) -> Iterator[tuple[Any, str]]:
    for text, field, spec, conversion in _parse(template):
        yield text, text
        if field is not None:
            value = _formatter.convert_field(_formatter.get_field(field, (), values)[0], conversion)
            if callable(value):
                raise TypeError(f"{field} is a method, and a template calls nothing")
            yield value, format(value, spec) if spec else _spell(value)


def _spell(value: Any) -> str:
    """The same text for equal values."""
    if isinstance(value, enum.Enum):
        return _spell(value.value)
    # A record's str() need not be unique, and a container's depends on its order.
    if isinstance(value, models.Model):
        return str(value.pk)
    if isinstance(value, dict | frozendict | list | tuple | set | frozenset):
        return codec.fingerprint(value)
    if isinstance(value, datetime) and value.tzinfo:
        return str(value.astimezone(UTC))
    return str(value)
