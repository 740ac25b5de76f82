"""Looking inside a queryset, for which Django has no public API."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from django.db.models import F, QuerySet
from django.db.models.query import (
    FlatValuesListIterable,
    ModelIterable,
    NamedValuesListIterable,
    ValuesIterable,
    ValuesListIterable,
)
from django.db.models.utils import create_namedtuple_class

from django_jobs.utils.query_caches import uncached

_KEY = "django_jobs_pk"

# The alias that `using()` gave a queryset, if any.
chosen_alias: Callable[[Any], str | None] = attrgetter("_db")


def is_relative(queryset: QuerySet[Any, Any]) -> bool:
    """Whether a row's place in it depends on other rows, so a filter would change the choice."""
    query = queryset.query
    return bool(query.is_sliced or query.combinator or query.distinct_fields)


def merges_rows(queryset: QuerySet[Any, Any]) -> bool:
    """Whether one of its items may stand for several rows."""
    query = queryset.query
    return bool(query.values_select and (query.distinct or isinstance(query.group_by, tuple)))


def has_annotations(queryset: QuerySet[Any, Any]) -> bool:
    return bool(queryset.query.annotations)


def has_filters(queryset: QuerySet[Any, Any]) -> bool:
    return bool(queryset.query.has_filters())


def without_filters(queryset: QuerySet[Any, Any]) -> QuerySet[Any, Any]:
    unfiltered = queryset.all()
    unfiltered.query.clear_where()
    return unfiltered


def by_primary_key(queryset: QuerySet[Any, Any]) -> QuerySet[Any, Any]:
    """In ascending order, even after `reverse()`."""
    ordered = queryset.order_by("pk")
    ordered.query.standard_ordering = True
    return ordered


def first_with_keys(queryset: Any, count: int) -> list[tuple[Any, Any]]:
    """The first items, of whatever kind, each after its row's primary key."""
    kind = queryset._iterable_class
    if issubclass(kind, ModelIterable):
        return [(record.pk, record) for record in uncached(queryset[:count])]
    keyed = queryset.annotate(**{_KEY: F("pk")})[:count]
    if issubclass(kind, ValuesIterable):
        return [(row.pop(_KEY), row) for row in uncached(keyed)]
    keyed._iterable_class = ValuesListIterable
    found = uncached(keyed)
    if issubclass(kind, FlatValuesListIterable):
        return [(row[-1], row[0]) for row in found]
    if issubclass(kind, NamedValuesListIterable):
        query = queryset.query
        named = create_namedtuple_class(
            *queryset._fields or (*query.values_select, *query.annotation_select)
        )
        return [(row[-1], named(*row[:-1])) for row in found]
    return [(row[-1], row[:-1]) for row in found]
