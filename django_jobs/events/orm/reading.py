"""Locking, reading and comparing rows by their keys, past any manager that might hide them."""

from __future__ import annotations

import json
from typing import Any

from django.conf import settings
from django.db import NotSupportedError, connections
from django.db.models import Model, QuerySet
from django.db.models.expressions import RawSQL

from django_jobs.events.dispatch import RawRow
from django_jobs.events.spool import pages

# By primary key. Each row begins with the columns of its key.
Rows = dict[Any, RawRow]


class Reader:
    def __init__(self, model: type[Model], connection: Any) -> None:
        meta = model._meta
        self.model = model
        self.connection = connection
        self.names = list(
            dict.fromkeys(f.attname for f in (*meta.pk_fields, *meta.concrete_fields))
        )
        self.key_size = len(meta.pk_fields)
        self._all: Any = QuerySet(model, using=connection.alias).order_by().values_list(*self.names)
        compiler = self._all.all().query.get_compiler(connection=connection)
        compiler.as_sql()
        columns = [column[1] for column in compiler.select]
        self.table: str = connection.ops.quote_name(meta.db_table)
        # Whether RETURNING gives what a SELECT would.
        self.returns_whole = connection.vendor == "postgresql" and not (
            meta.parents or any(params for _, params in columns)
        )
        self.columns: list[str] = [text for text, _ in columns]
        self._converters = compiler.get_converters([column[0] for column in compiler.select])
        self._statements: dict[tuple[type[Model], bool], tuple[str, Any]] = {}

    def read(self, keys: list[Any], *, by: type[Model] | None = None, lock: bool = True) -> Rows:
        """The rows with these primary keys, which may be those of a parent's table."""
        by = by or self.model
        lock = lock or has_stale_reads(self.connection)
        rows: list[RawRow] = []
        if len(keys) == 1 and self.key_size == 1:
            rows = self._fetch(*self.select_one(keys[0], by, lock))
        else:
            for page in pages(keys):
                queryset = self._all.filter(**{f"{by._meta.pk.attname}__in": page})
                rows += self._fetch(*self._compile(queryset.order_by("pk"), lock))
        found = {self.key(row): row for row in rows}
        if len(found) < len(rows):
            # Writes go by key, so they would reach rows that the caller's filter leaves out.
            raise NotSupportedError(
                f"Several rows of {self.model._meta.label} share a primary key, and events follow "
                "a record by that key. Declare the real one, with CompositePrimaryKey if need be."
            )
        return found

    def key(self, row: RawRow) -> Any:
        if self.key_size == 1:
            return self._convert(0, row[0])
        return tuple(self._convert(i, row[i]) for i in range(self.key_size))

    def values(self, row: RawRow) -> dict[str, Any]:
        values = dict(zip(self.names, row, strict=True))
        for i in self._converters:
            values[self.names[i]] = self._convert(i, row[i])
        return values

    def changes(self, old: RawRow, new: RawRow) -> dict[str, tuple[Any, Any]]:
        # Both forms must differ: a custom type may equal nothing, and ciphertext never repeats.
        changes = {}
        for i, name in enumerate(self.names):
            if not _same(old[i], new[i]):
                pair = (self._convert(i, old[i]), self._convert(i, new[i]))
                if not _same(*pair):
                    changes[name] = pair
        return changes

    def _convert(self, index: int, stored: Any) -> Any:
        converters, expression = self._converters.get(index, ((), None))
        value = stored
        try:
            for converter in converters:
                value = converter(value, expression, self.connection)
        except Exception:
            # The write may be the very one that repairs a value which its field cannot load.
            return stored
        return value

    def select_one(self, key: Any, by: type[Model], lock: bool) -> tuple[str, Any]:
        """Every save() comes here, and compiling the query would cost more than running it."""
        pk = by._meta.pk
        if (by, lock) not in self._statements:
            queryset = self._all.filter(**{pk.attname: RawSQL("%s", [None])})
            self._statements[by, lock] = self._compile(queryset, lock)
        sql, params = self._statements[by, lock]
        while pk.remote_field:
            pk = pk.target_field  # type: ignore[attr-defined]
        return sql, (*params[:-1], pk.get_db_prep_value(key, self.connection))

    def _compile(self, queryset: Any, lock: bool) -> tuple[str, Any]:
        query = (locking(queryset, self.connection) if lock else queryset).query
        return query.get_compiler(connection=self.connection).as_sql()  # type: ignore[no-any-return]

    def _fetch(self, sql: str, params: Any) -> list[RawRow]:
        with self.connection.cursor() as cursor:
            cursor.execute(sql, params)
            return list(cursor.fetchall())


def reader(model: type[Model], connection: Any) -> Reader:
    # Converters are bound to their connection, and depend on USE_TZ.
    readers = vars(connection).setdefault("django_jobs_readers", {})
    key = (model, settings.USE_TZ)
    found: Reader = readers.get(key) or readers.setdefault(key, Reader(model, connection))
    return found


def has_stale_reads(connection: Any) -> bool:
    """Whether a plain SELECT may show an older row than the one that an UPDATE would find."""
    return bool(connection.vendor == "mysql" and connection.isolation_level != "read committed")


def is_broken(connection: Any) -> bool:
    """Whether the transaction can only be rolled back. PostgreSQL would do that at a COMMIT."""
    in_error = 3
    return bool(connection.needs_rollback) or (
        connection.vendor == "postgresql"
        and connection.connection.info.transaction_status == in_error
    )


def locking(queryset: Any, connection: Any) -> Any:
    # The weaker lock lets others insert rows that refer to these.
    return queryset.select_for_update(no_key=connection.features.has_select_for_no_key_update)


def lock(model: type[Model], using: str, keys: list[Any]) -> list[Any]:
    """Lock the rows in the model's own table, and return the keys of those that exist."""
    rows: Any = QuerySet(model, using=using).order_by("pk").values_list("pk", flat=True)
    rows = locking(rows, connections[using])
    return [key for page in pages(keys) for key in rows.filter(pk__in=page)]


def lock_roots(model: type[Model], using: str, keys: list[Any]) -> dict[type[Model], list[Any]]:
    """The records' keys in their topmost tables, where every writer of a child locks first."""
    roots = {}
    for root in model._meta.all_parents:
        if not root._meta.parents:
            children: Any = QuerySet(model, using=using).filter(pk__in=keys).order_by()
            roots[root] = lock(
                root, using, list(children.values_list(root._meta.pk.attname, flat=True))
            )
    return roots or {model: keys}


def is_known(key: Any) -> bool:
    parts = key if isinstance(key, tuple) else (key,)
    return not any(part is None or hasattr(part, "resolve_expression") for part in parts)


def key_of(instance: Model, model: type[Model]) -> Any:
    """The key of the row that was just written for the instance."""
    if not is_known(key := getattr(instance, model._meta.pk.attname)):
        raise NotSupportedError(
            f"The database made the primary key of this {model._meta.label} and did not return "
            "it, so its event cannot be built. Give the key a default= in Python."
        )
    return key


def _same(a: Any, b: Any) -> bool:
    try:
        if a != b:
            return bool(a != a and b != b)  # NaN
        # To Python, JSON's true is 1.
        if isinstance(a, dict | list):
            return _as_json(a) == _as_json(b)
    except (ValueError, TypeError, RecursionError):
        # Arrays of numbers refuse to be compared as a whole.
        return False
    return isinstance(a, bool) == isinstance(b, bool)


_as_json = json.JSONEncoder(sort_keys=True, default=str).encode
