"""Reading a queryset in chunks by primary key, whatever kind of items it yields."""

from __future__ import annotations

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

from django_jobs.exceptions import Fail
from django_jobs.utils.query_caches import uncached

CHUNK = 500
_KEY = "each_position"


class Pages:
    def __init__(self, queryset: QuerySet[Any, Any]) -> None:
        self._queryset = queryset.order_by("pk")
        self._queryset.query.standard_ordering = True

    def bounds(self) -> tuple[int, Any]:
        """How many rows there are, and the key of the last."""
        last = uncached(self._queryset.reverse().values_list("pk", flat=True)[:1])
        return self._queryset.count(), last[0] if last else None

    def read(self, after: Any, last: Any) -> list[tuple[Any, Any]]:
        """The next rows, each as its key and its item. There are none once `last` is passed."""
        found = self._queryset if after is None else self._queryset.filter(pk__gt=after)
        pairs = _with_keys(found.filter(pk__lte=last))
        distinct = dict(pairs)
        # A join can repeat a row. Repeats that differ could not share one saved position.
        if len(distinct) < len(pairs) and any(distinct[key] != item for key, item in pairs):
            raise Fail("each() needs one item for each row, but a join gives a row several.")
        return list(distinct.items())


def _with_keys(queryset: Any) -> list[tuple[Any, Any]]:
    kind = queryset._iterable_class
    if issubclass(kind, ModelIterable):
        return [(record.pk, record) for record in uncached(queryset[:CHUNK])]
    keyed = queryset.annotate(**{_KEY: F("pk")})[:CHUNK]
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
