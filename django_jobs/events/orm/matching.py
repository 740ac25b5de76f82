"""Which rows a queryset is about to write, and writing exactly those.

The rows that match are locked first, and their keys kept. The write is then narrowed to those keys,
a page at a time, so that it cannot reach a row which came to match after we had read the others.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from django.core.exceptions import EmptyResultSet, FullResultSet
from django.db import connections
from django.db.models import Deferrable, Value, sql
from django.db.models.functions import Now
from django.db.models.lookups import Exact, In

from django_jobs.events.orm.keys import (
    Key,
    compile_select,
    fetch_keys,
    lock,
    lock_roots,
    locking,
    rows_of,
    select_keys,
    with_keys,
)
from django_jobs.events.orm.reading import has_stale_reads
from django_jobs.events.orm.upserts import unique_keys
from django_jobs.events.spool import PAGE_SIZE, Spool, pages
from django_jobs.utils.query_caches import uncached

# SQL that may match other rows each time that it runs.
_VOLATILE = re.compile(r"\bRAND(OM)?\(|'NOW'|\bCURRENT_(TIME|DATE)", re.IGNORECASE)


def matching(queryset: Any, using: str) -> Spool[list[Key]]:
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
        found = list(fetch_keys(keys[: PAGE_SIZE + 1]))
        if len(found) <= PAGE_SIZE:
            lock_roots(model, using, found)
            return Spool(pages(fetch_keys(with_keys(keys, lock(model, using, found)))))
    locked = locking(keys.order_by("pk"), connection)
    if _lists_keys(keys.query):
        return Spool(pages(fetch_keys(locked)))
    return _stream(locked, connection)


def split_update(
    queryset: Any, using: str, values: dict[str, Any]
) -> Iterator[tuple[Iterable[list[Key]], Any, dict[str, Any]]]:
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
    query.clear_ordering(force=True)
    query.clear_select_clause()
    query.select_for_update = False
    keys = rows_of(queryset.model, using)
    where = query.where
    if query.count_active_tables() > 1 or where.contains_aggregate or where.contains_over_clause:
        return select_keys(keys.filter(pk__in=query))
    # An UPDATE heeds only the filter. The query itself stays, for what a library may have added
    # to it, such as a WITH clause.
    query.annotations, query.group_by, query.extra_tables = {}, None, ()
    query.distinct, query.distinct_fields, query.standard_ordering = False, (), True
    keys.query = query
    return select_keys(keys)


def _narrowed(queryset: Any, using: str, keys: list[Key]) -> Any:
    # The values may refer to its annotations, and MySQL follows its ordering.
    part = queryset.using(using)
    part.query.clear_where()
    # An earlier statement may have cut what the filter's joins went through.
    part.query.reset_refcounts({})
    part.query.group_by = None
    return with_keys(part, keys)


def _lists_keys(query: Any) -> bool:
    """Whether the caller already holds every key that it can match, so streaming gains nothing."""
    return (query.where.connector, query.where.negated) == ("AND", False) and any(
        isinstance(lookup, Exact | In)
        and getattr(lookup.lhs, "target", None) is query.model._meta.pk
        and lookup.rhs_is_direct_value()
        for lookup in query.where.children
    )


def _stream(keys: Any, connection: Any) -> Spool[list[Key]]:
    # After a save has sent its own BEGIN, the cursor would be WITH HOLD and could not lock.
    can_stream = not (connection.vendor == "postgresql" and connection.connection.autocommit)
    rows = fetch_keys(keys, on_server=can_stream)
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
        return bool(_VOLATILE.search(compile_select(keys, connections[keys.db])[0]))
    except EmptyResultSet:
        return False


def _is_indivisible(queryset: Any, values: dict[str, Any], connection: Any) -> bool:
    """Whether several statements could give another result than one, or take far longer."""
    meta = queryset.model._meta.concrete_model._meta
    # A library's own kind of query may read this table where we cannot see it.
    if type(queryset.query.chain(sql.UpdateQuery)) is not sql.UpdateQuery:
        return True
    # Such a constraint is checked after each statement, and may not hold half way through.
    if any(getattr(c, "deferrable", None) is Deferrable.IMMEDIATE for c in meta.constraints):
        return True
    # MySQL checks unique keys row by row, and order_by() is how callers avoid a clash.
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
            except EmptyResultSet, FullResultSet:
                return True
            # A subquery on this table would see what earlier statements wrote.
            if re.search(rf"(FROM|JOIN)\s+[\"`]?({tables})(?!\w)", text, re.IGNORECASE):
                return True
    return False


def _at_one_moment(model: Any, using: str, values: dict[str, Any]) -> dict[str, Any]:
    """The values with Now() fixed, since each statement would have a time of its own."""
    names = [n for n, value in values.items() if any(type(x) is Now for x in _nodes(value))]
    if not names:
        return values
    now = Value(uncached(rows_of(model, using).values_list(Now(), flat=True)[:1])[0])
    return values | {name: values[name].replace_expressions({Now(): now}) for name in names}


def _nodes(value: Any) -> Iterator[Any]:
    if hasattr(value, "resolve_expression") and hasattr(value, "flatten"):
        yield from value.flatten()
