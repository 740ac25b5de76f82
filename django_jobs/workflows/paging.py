"""Reading a queryset in chunks by primary key, whatever kind of items it yields."""

from typing import Any

from django.db.models import QuerySet

from django_jobs.exceptions import Fail
from django_jobs.internals import querysets
from django_jobs.utils.query_caches import uncached, uncached_count

CHUNK = 500


class Pages:
    def __init__(self, queryset: QuerySet[Any, Any]) -> None:
        self._queryset = querysets.by_primary_key(queryset)

    def bounds(self) -> tuple[int, Any]:
        """How many rows there are, and the key of the last."""
        last = uncached(self._queryset.reverse().values_list("pk", flat=True)[:1])
        return uncached_count(self._queryset), last[0] if last else None

    def read(self, after: Any, last: Any) -> list[tuple[Any, Any]]:
        """The next rows, each as its key and its item. There are none once `last` is passed."""
        found = self._queryset if after is None else self._queryset.filter(pk__gt=after)
        pairs = querysets.first_with_keys(found.filter(pk__lte=last), CHUNK)
        distinct = dict(pairs)
        # A join can repeat a row. Repeats that differ could not share one saved position.
        if len(distinct) < len(pairs) and any(distinct[key] != item for key, item in pairs):
            raise Fail("each() needs one item for each row, but a join gives a row several.")
        return list(distinct.items())

    def read_again(self, key: Any) -> list[tuple[Any, Any]]:
        """A row that was read before, even if it no longer matches, unless it has been deleted."""
        unfiltered = querysets.without_filters(self._queryset)
        return querysets.first_with_keys(unfiltered.filter(pk=key), 1)
