"""Telling a record's name in an error message from the words that give the reason."""

from __future__ import annotations

from collections.abc import Iterable

from django.db.models import Model

from django_jobs.serialization.event import Event


def record_names_in(message: str, arguments: Iterable[object]) -> tuple[str, ...]:
    """The names of people, companies and the like that a message quotes from a job's records.

    Failures are grouped without them, so "Ada has no VAT number" goes with "Bob has no VAT number".
    A lower-case word may be a status, and most of a message may be a stored reason, so both stay.
    """
    values: list[object] = []
    for argument in arguments:
        if isinstance(argument, Event) and isinstance(argument.data, dict):
            values += argument.data.values()
        elif isinstance(argument, Model):
            values += vars(argument).values()
    words = len(message.split())
    return tuple(
        value
        for value in values
        if isinstance(value, str)
        and value in message
        and not value.islower()
        and 0 < len(value.split()) <= words - 3
    )
