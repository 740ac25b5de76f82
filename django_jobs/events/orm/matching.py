"""Which rows a queryset is about to write, and writing exactly those."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from django.core.exceptions import EmptyResultSet, FullResultSet
from django.db import connections
from django.db.models import Deferrable, QuerySet, Value, sql
from django.db.models.functions import Now
from django.db.models.lookups import Exact, In
from django.db.models.query import FlatValuesListIterable

from django_jobs.events.orm.reading import has_stale_reads, lock, lock_roots, locking
from django_jobs.events.orm.upserts import unique_keys
from django_jobs.events.spool import PAGE_SIZE, Spool, pages

_VOLATILE = re.compile(r"\bRAND(OM)?\(|'NOW'|\bCURRENT_(TIME|DATE)", re.IGNORECASE)


def matching(queryset: Any, using: str) -> Spool[list[Any]]:
    """Lock the rows that match, and return their keys in pages.

    Like an UPDATE, it tests a row again after waiting for it, so compare-and-swap still works.
    """
    connection = connections[using]
    model = queryset.model._meta.concrete_model
    keys = _keys(queryset, using)
    # Locking by the filter takes MySQL's secondary indexes, or a child's table, in the opposite
    # order to save(), and the two would deadlock.
    by_key = connection.vendor == "mysql" or (
        model._meta.parents and connection.features.has_select_for_update
    )
    if by_key and not has_stale_reads(connection) and not _is_volatile(keys):
        found = list(keys[: PAGE_SIZE + 1])
        if len(found) <= PAGE_SIZE:
            lock_roots(model, using, found)
            return Spool(pages(keys.filter(pk__in=lock(model, using, found))))
    locked = locking(keys.order_by("pk"), connection)
    return Spool(pages(locked)) if _lists_keys(keys.query) else _stream(locked, connection)


def split_update(
    queryset: Any, using: str, values: dict[str, Any]
) -> Iterator[tuple[Iterable[list[Any]], Any, dict[str, Any]]]:
    """The statements that make up an update: for each, its keys, queryset and values."""
    connection = connections[using]
    found = matching(queryset, using)
    if connection.vendor == "sqlite" and not _is_volatile(_keys(queryset, using)):
        # Under the write lock, the filter will find the same rows again.
        yield found, queryset.using(using), values
    elif len(found) <= 1 or _is_indivisible(queryset, values, connection):
        yield found, _narrowed(queryset, using, list(chain.from_iterable(found))), values
    else:
        values = _at_one_moment(queryset.model, using, values)
        for keys in found:
            yield [keys], _narrowed(queryset, using, keys), values


def _keys(queryset: Any, using: str) -> Any:
    """The keys of the rows, selected from their own table as Django's UPDATE would find them."""
    query = queryset.query.chain(sql.Query)
    query.get_initial_alias()
    keys: Any = QuerySet(queryset.model, using=using).order_by().values_list("pk", flat=True)
    where = query.where
    if query.count_active_tables() > 1 or where.contains_aggregate or where.contains_over_clause:
        query.clear_ordering(force=True)
        query.clear_select_clause()
        query.select_related = query.select_for_update = False
        return keys.filter(pk__in=query)
    keys.query.where = where
    return keys


def _narrowed(queryset: Any, using: str, keys: list[Any]) -> Any:
    # The values may refer to its annotations, and MySQL follows its ordering.
    part = queryset.using(using)
    part.query.clear_where()
    # An earlier statement may have cut what the filter's joins went through.
    part.query.reset_refcounts({})
    part.query.group_by = None
    part.query.add_filter("pk__in", keys)
    return part


def _lists_keys(query: Any) -> bool:
    """Whether the caller already holds every key that it can match, so streaming gains nothing."""
    return (query.where.connector, query.where.negated) == ("AND", False) and any(
        isinstance(lookup, Exact | In)
        and getattr(lookup.lhs, "target", None) is query.model._meta.pk
        and lookup.rhs_is_direct_value()
        for lookup in query.where.children
    )


def _stream(keys: Any, connection: Any) -> Spool[list[Any]]:
    # After a save has sent its own BEGIN, the cursor would be WITH HOLD and could not lock.
    can_stream = not (connection.vendor == "postgresql" and connection.connection.autocommit)
    rows: Any = FlatValuesListIterable(keys, chunked_fetch=can_stream, chunk_size=PAGE_SIZE)
    if connection.vendor != "mysql":
        return Spool(pages(rows))
    # The usual cursor takes in the whole result before it gives the first row.
    driver = connection.connection
    usual, driver.cursorclass = driver.cursorclass, connection.Database.cursors.SSCursor
    try:
        return Spool(pages(rows))
    finally:
        driver.cursorclass = usual


def _is_volatile(keys: Any) -> bool:
    try:
        return bool(_VOLATILE.search(keys.query.clone().get_compiler(keys.db).as_sql()[0]))
    except EmptyResultSet:
        return False


def _is_indivisible(queryset: Any, values: dict[str, Any], connection: Any) -> bool:
    """Whether several statements could give another result than one, or take far longer."""
    meta = queryset.model._meta.concrete_model._meta
    if any(getattr(c, "deferrable", None) is Deferrable.IMMEDIATE for c in meta.constraints):
        return True
    if connection.vendor == "mysql" and queryset.query.order_by and unique_keys(meta.model)[1:]:
        return True
    tables = "|".join(re.escape(m._meta.db_table) for m in (meta.model, *meta.all_parents))
    for value in values.values():
        # bulk_update() has a CASE for every row, which each statement would repeat.
        if len(list(islice(_nodes(value), PAGE_SIZE))) == PAGE_SIZE:
            return True
        if hasattr(value, "resolve_expression"):
            query = queryset.query.chain(sql.Query)
            try:
                text, _ = query.get_compiler(connection=connection).compile(
                    value.resolve_expression(query)
                )
            except (EmptyResultSet, FullResultSet):
                return True
            # A subquery on this table would see what earlier statements wrote.
            if re.search(rf"(FROM|JOIN)\s+[\"`]?({tables})(?!\w)", text, re.IGNORECASE):
                return True
    return False


def _at_one_moment(model: Any, using: str, values: dict[str, Any]) -> dict[str, Any]:
    names = [n for n, value in values.items() if any(type(x) is Now for x in _nodes(value))]
    if not names:
        return values
    now = Value(QuerySet(model, using=using).order_by().values_list(Now(), flat=True)[0])
    return values | {name: values[name].replace_expressions({Now(): now}) for name in names}


def _nodes(value: Any) -> Iterator[Any]:
    if hasattr(value, "resolve_expression") and hasattr(value, "flatten"):
        yield from value.flatten()
