"""Which rows an INSERT added, and which it ran into.

A plain INSERT adds all its rows. For an upsert, the rows that it will run into are looked up by
their unique keys and locked first, so that their old values are known. The rest are new.
"""

from collections.abc import Callable, Iterator
from typing import Any

from django.db import NotSupportedError, OperationalError, transaction
from django.db.models import F, Model, OrderBy, Q, UniqueConstraint
from django.db.models.constants import OnConflict
from django.db.models.expressions import DatabaseDefault
from django.db.models.lookups import Exact

from django_jobs.events.orm.keys import Key, fetch_keys, key_of, lock, locking, rows_of, select_keys
from django_jobs.events.orm.reading import Rows, has_stale_reads, reader
from django_jobs.events.orm.returning import Returning
from django_jobs.events.spool import pages

ATTEMPTS = 20

# An upsert's row count does not tell new rows from old, so its update clause counts those that it
# runs into. For each database: how to reset that count, what to add to the clause, how to read it.
_HIT_COUNTERS = {
    "postgresql": (
        "SELECT set_config('django_jobs.hits', '0', true)",
        """ WHERE set_config('django_jobs.hits',
        (current_setting('django_jobs.hits')::int + 1)::text, true) IS NOT NULL""",
        "SELECT current_setting('django_jobs.hits')",
    ),
    "mysql": (
        "SET @django_jobs_hits = 0",
        # MySQL would refuse this assignment to an auto-increment column.
        ", {column} = IF(@django_jobs_hits := @django_jobs_hits + 1, {column}, {column})",
        "SELECT @django_jobs_hits",
    ),
}


class Insert:
    """One statement of a bulk_create()."""

    def __init__(
        self, model: type[Model], connection: Any, objs: list[Model], options: dict[str, Any]
    ) -> None:
        self.model = model
        self.connection = connection
        self.objs = objs
        is_mysql = connection.vendor == "mysql"
        self.can_return = connection.features.can_return_rows_from_bulk_insert
        if not (self.can_return or is_mysql):
            raise NotSupportedError("Events from bulk_create() need SQLite 3.35 or later.")
        # Whether the database numbers these rows itself.
        self.is_numbered = model._meta.auto_field not in (None, *options["fields"])
        self.update_fields: Any = options.get("update_fields")
        self.updates = options.get("on_conflict") is OnConflict.UPDATE
        # The unique keys by which to look for the rows that it will run into.
        self.unique_keys: list[list[Any]] = []
        if self.updates:
            self.unique_keys = unique_keys(model) if is_mysql else [options["unique_fields"]]
        elif options.get("on_conflict") and not self.can_return:
            self.unique_keys = unique_keys(model)[:1]

    def run(
        self, statement: Callable[[], Any], on_locked: Callable[[list[Key]], None]
    ) -> tuple[Any, Rows]:
        """Return its result and the new rows. `on_locked` first gets the keys it may overwrite."""
        if not self.unique_keys:
            result, returning, _ = self._execute(statement)
            return result, self._read(returning, self._written(returning, len(self.objs)))
        # No lock keeps another transaction from inserting a row that we then run into. The
        # database's own count of new rows gives that away, and the next attempt locks the row.
        using = self.connection.alias
        written: list[Key] = []
        for _ in range(ATTEMPTS):
            with transaction.atomic(using=using):
                known = lock(self.model, using, sorted({*self._colliding(), *written}))
                on_locked(known)
                result, returning, count = self._execute(statement)
                written, old = self._written(returning, count), set(known)
                rows = self._read(returning, [key for key in written if key not in old])
                if count is None or count == len(rows):
                    return result, rows
                transaction.set_rollback(True, using=using)
        raise OperationalError(
            f"bulk_create() of {self.model._meta.label} could not tell new rows from old in "
            f"{ATTEMPTS} attempts, as others kept inserting the same ones. Try it again."
        )

    def _execute(self, statement: Callable[[], Any]) -> tuple[Any, Returning, int | None]:
        """Also return how many rows it inserted, where the keys alone do not show it."""
        reset = count = read = ""
        if self.updates and self.connection.vendor in _HIT_COUNTERS:
            reset, count, read = _HIT_COUNTERS[self.connection.vendor]
            names = (self.model._meta.db_table, self.update_fields[0].column)
            count = count.format(column=".".join(map(self.connection.ops.quote_name, names)))
            self._select(reset)
        own = reader(self.model, self.connection)
        with Returning(own, keys=True, then=count) as returning:
            result = statement()
        if read:
            return result, returning, len(self.objs) - int(self._select(read)[0])
        return result, returning, None if self.can_return else returning.row_count

    def _written(self, returning: Returning, inserted: int | None) -> list[Key]:
        if self.can_return:
            return returning.keys
        keys = list(self._colliding())
        if self.is_numbered and inserted:
            # InnoDB reserves one unbroken run of ids for a statement that lists its rows.
            step = self._select("SELECT @@auto_increment_increment")[0]
            keys += range(returning.first_id, returning.first_id + step * len(self.objs), step)
        elif not (self.is_numbered or self.unique_keys):
            keys += (key_of(obj, self.model, self.connection) for obj in self.objs)
        return list(dict.fromkeys(keys))

    def _read(self, returning: Returning, keys: list[Key]) -> Rows:
        if returning.is_whole:
            return {key: returning.rows[key] for key in keys}
        if self.unique_keys and not self.can_return:
            # These keys are candidates: MySQL also reserves ids for the rows that it skips.
            return returning.reader.read(keys, lock=False)
        return returning.reader.read_written(keys)

    def _colliding(self) -> Iterator[Key]:
        """The keys of the stored rows that equal one of the objects on a unique key."""
        keys = select_keys(rows_of(self.model, self.connection.alias))
        if has_stale_reads(self.connection):
            keys = locking(keys, self.connection)
        for unique in self.unique_keys:
            for objs in pages(self.objs):
                if condition := _same_values(unique, objs):
                    yield from fetch_keys(keys.filter(condition))

    def _select(self, sql: str) -> Any:
        with self.connection.cursor() as cursor:
            cursor.execute(sql)
            return cursor.fetchone()


def unique_keys(model: type[Model]) -> list[list[Any]]:
    """The fields or expressions of each unique index, the primary key first."""
    meta = model._meta
    keys: list[list[Any]] = [list(meta.pk_fields)]
    keys += ([f] for f in meta.concrete_fields if f.unique and not f.primary_key)
    keys += ([meta.get_field(name) for name in names] for names in meta.unique_together)
    for unique in meta.constraints:
        if isinstance(unique, UniqueConstraint) and unique.condition is None:
            expressions = [
                e.expression if isinstance(e, OrderBy) else e for e in unique.expressions
            ]
            keys.append([*map(meta.get_field, unique.fields), *expressions])
    return keys


def _same_values(unique: list[Any], objs: list[Any]) -> Q:
    """Matches the rows that one of the objects equals on this key, by the database's own rules."""
    conditions = []
    if any(getattr(part, "generated", True) for part in unique):
        expressions = [F(part.name) if hasattr(part, "attname") else part for part in unique]
        for obj in objs:
            own = {F(n): value for n, value in obj._get_field_expression_map(obj._meta).items()}
            conditions.append(Q(*(Exact(e, e.replace_expressions(own)) for e in expressions)))
    else:
        names = [field.attname for field in unique]
        rows = [[_to_insert(field, obj) for field in unique] for obj in objs]
        rows = [row for row in rows if not any(value is None for value in row)]
        if len(names) == 1 and rows:
            return Q((f"{names[0]}__in", [row[0] for row in rows]))
        conditions = [Q(*zip(names, row, strict=True)) for row in rows]
    return Q(*conditions, _connector=Q.OR)


def _to_insert(field: Any, obj: Model) -> Any:
    value = field.pre_save(obj, True)
    return field.db_default if isinstance(value, DatabaseDefault) else value
