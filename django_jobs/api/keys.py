"""Working out which key, limit and group a call belongs to."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from django.db import models

from django_jobs.api import scopes
from django_jobs.api.calls import Call
from django_jobs.api.limits import Limit
from django_jobs.api.templates import fill, fill_text, template_fields
from django_jobs.serialization import codec
from django_jobs.serialization.event import Event
from django_jobs.serialization.record_hashes import record_hash
from django_jobs.utils.text import digest

if TYPE_CHECKING:
    from django_jobs.api.definitions import JobDefinition

# The first letter of a hash says what it stands for.
KEY, LIMIT = "k", "l"


def assign(
    call: Call,
    definition: JobDefinition[..., Any],
    named: dict[str, Any],
    subject: object,
    captured: dict[str, Any],
) -> None:
    """Set the call's hashes. Raises ValueError if a template cannot be filled."""
    options, scope = definition.options, scope_of(captured)
    values = named | subject.data if isinstance(subject, Event) else named
    if options.limit:
        call.limit_hash = limit_hash(options.limit, values, scope)
    if options.fair_by:
        call.group_hash = group_hash(fill_text(options.fair_by, values))
    if options.keyed:
        if options.key is not None:
            parts = [_distinct(*piece) for piece in fill(options.key, values)]
        elif isinstance(subject, Event):
            parts = [subject.using, call.record_hash]
        else:
            parts = [_all_arguments(definition, named)]
        if scope and isinstance(subject, Event) and _names_record(options.key, subject):
            # The events of one row keep their order, whichever tenant was active for each write.
            scope = scopes.of_record(scope, subject.model, subject.using)
        call.key_hash = _hash(KEY, scope, definition.name, *parts)
        call.debounce = options.debounce


def scope_of(captured: Mapping[str, Any]) -> str:
    """The values of the scoped contexts, such as the tenant, as one text. It is "" with none."""
    return scopes.fingerprint(scopes.of(captured))


def limit_hash(limit: Limit, values: Mapping[str, Any], scope: str) -> str:
    # A limit with a fixed name guards one thing, such as an API, for all scopes together.
    return _hash(LIMIT, scope if limit.fields else "", fill_text(limit.name, values))


def group_hash(name: str) -> int:
    """A number for the group of this name. Only the jobs that have no group get 0."""
    return int(digest(name)[:15], 16) + 1


def _names_record(key: str | None, event: Event) -> bool:
    return key is None or event.model._meta.pk.attname in template_fields(key)


def _distinct(value: Any, text: str) -> str | None:
    """A template's value as part of a key. A record includes its model: order 1 is not lead 1."""
    if isinstance(value, models.Model):
        return record_hash(value._meta.model, value.pk)
    return None if value is None else text


def _all_arguments(definition: JobDefinition[..., Any], named: dict[str, Any]) -> str:
    # A default need not be storable, and leaving it out equals passing it.
    usual = {name: p.default for name, p in definition.signature.parameters.items()}
    return codec.fingerprint({n: v for n, v in named.items() if n not in usual or v != usual[n]})


def _hash(kind: str, *parts: str | None) -> str:
    # As a list, so that "{a}{b}" is not the same for 1 and 23 as for 12 and 3.
    return kind + digest(codec.to_json(parts))[1:]
