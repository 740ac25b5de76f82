"""Checking what a job passes to `sleep`, `wait_for`, `call`, `gather` and `each`."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.db.models import Manager, QuerySet
from django.utils import timezone

from django_jobs.api.calls import Call, require_runnable
from django_jobs.api.workflows import Chain, PreparedBatch
from django_jobs.internals import querysets
from django_jobs.utils.durations import seconds


def clean_name(name: object, where: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"{where} takes a name first, not a {type(name).__name__}.")
    if not name.strip():
        raise ValueError(f"{where} takes a name that is not empty.")
    return str.strip(name)


def check_function(function: object) -> None:
    if not callable(function):
        raise TypeError(
            f"step() takes a function, not a {type(function).__name__}. "
            'Write step("name", f, x) in place of step("name", f(x)).'
        )


def clean_when(value: object, what: str) -> datetime | float:
    """An aware moment, or seconds from now."""
    if not isinstance(value, datetime):
        if isinstance(value, timedelta):
            value = value.total_seconds()
        # `deadline - now()` may come out negative, which means that the time has come.
        return seconds(0 if isinstance(value, int | float) and value < 0 else value, what)
    if not 1970 < value.year < 9999:
        raise ValueError(f"{what} must be between the years 1971 and 9998, not {value}.")
    if timezone.is_aware(value):
        return value
    if settings.USE_TZ:
        raise ValueError(f"{what}={value} has no time zone. Pass it through make_aware().")
    return value.replace(tzinfo=timezone.get_default_timezone())


def clean_call(call: object, where: str) -> Call:
    if isinstance(call, Chain | PreparedBatch):
        raise TypeError(f"{where} takes no chain or batch. Call a job that does its steps.")
    return require_runnable(call, where)


def clean_calls(calls: object) -> Iterator[Call]:
    """Reads none of them yet, since a resumed job does not need them."""
    if not isinstance(calls, Iterable) or isinstance(calls, str):
        raise TypeError("gather() takes a list or a plain generator of calls. For one, use call().")

    def checked() -> Iterator[Call]:
        for call in calls:
            yield clean_call(call, "gather()")

    return checked()


def clean_queryset(given: object) -> QuerySet[Any, Any]:
    queryset = given.all() if isinstance(given, Manager) else given
    if not isinstance(queryset, QuerySet):
        raise TypeError(f"each() takes a queryset, not a {type(given).__name__}.")
    if querysets.is_relative(queryset) or querysets.merges_rows(queryset):
        raise ValueError(
            "each() goes through rows by primary key, so it takes no slice, union or grouped "
            "values. Pass Model.objects.filter(pk__in=...) instead."
        )
    return queryset
