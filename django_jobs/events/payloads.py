"""Fitting an event into a job, whatever its row holds."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from django_jobs.api import conf
from django_jobs.api.calls import Call
from django_jobs.api.definitions import JobDefinition
from django_jobs.exceptions import PayloadError
from django_jobs.serialization import codec
from django_jobs.serialization.event import OMITTED, Event


def prepare(
    job: JobDefinition[..., Any],
    event: Event,
    omitted: tuple[str, ...],
    captured: dict[str, Any],
    trail: tuple[str, ...],
    entries: dict[str, Any] | None = None,
) -> Call:
    """A value that cannot be stored travels in a plainer form, and the largest ones are omitted."""

    def build() -> Call:
        return job.build((event,), {}, captured, trail, entries=entries)

    if omitted:
        event = without(event, omitted)
    with suppress(PayloadError):
        return build()

    meta = event.model._meta
    event = replace(event, data=dict(event.data), changes=dict(event.changes))
    event.pk = storable(meta.pk, event.pk)[0]
    sizes = {}
    for name, value in event.data.items():
        values = [storable(meta.get_field(name), v) for v in (value, *event.changes.get(name, ()))]
        event.data[name] = values[0][0]
        if name in event.changes:
            event.changes[name] = (values[1][0], values[2][0])
        sizes[name] = sum(size for _, size in values)
    event = without(event, tuple(name for name in sizes if sizes[name] >= codec.UNLIMITED))
    for name in sorted(event.data, key=lambda name: (name in job.template_fields, -sizes[name])):
        with suppress(PayloadError):
            return build()
        event = without(event, (name,))
    return build()


def without(event: Event, names: tuple[str, ...]) -> Event:
    data = {name: value for name, value in event.data.items() if name not in names}
    changes = {n: (OMITTED, OMITTED) if n in names else pair for n, pair in event.changes.items()}
    omitted = event.omitted + names
    return Event(event.action, event.label, event.pk, data, changes, omitted, event.using)


def storable(field: Any, value: Any) -> tuple[Any, int]:
    """The first form of the value that a job can carry, and its size."""
    # A custom field's own methods may raise anything.
    with suppress(Exception):
        for form in _forms(field, value):
            with suppress(PayloadError):
                # As deep as it will lie in the event.
                return form, len(codec.dumps([[[form]]], conf.get().max_payload))
    return OMITTED, codec.UNLIMITED


def _forms(field: Any, value: Any) -> Iterator[Any]:
    yield bytes(value) if isinstance(value, memoryview) else value
    if isinstance(value, tuple) and hasattr(field, "fields"):
        yield tuple(storable(f, part)[0] for f, part in zip(field.fields, value, strict=True))
    yield field.get_prep_value(value)
    if any("__str__" in vars(kind) for kind in type(value).__mro__ if kind not in (object, bytes)):
        yield str(value)
