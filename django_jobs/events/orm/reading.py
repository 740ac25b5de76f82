"""Reading whole rows by their keys, and comparing them."""

import json
from typing import Any

from django.conf import settings
from django.db import NotSupportedError
from django.db.models import Model

from django_jobs.events.dispatch import RawRow
from django_jobs.events.orm.keys import (
    Key,
    Stored,
    as_key,
    compile_select,
    has_plain_key,
    locking,
    prepare,
    rows_of,
    with_keys,
)
from django_jobs.events.spool import pages

type Rows = dict[Key, RawRow]


class Reader:
    """Reads one model's rows on one connection.

    A row begins with the columns of its primary key. Where their values may differ from the stored
    key, the row also ends with that.
    """

    def __init__(self, model: type[Model], connection: Any) -> None:
        meta = model._meta
        self.model = model
        self.connection = connection
        self.names = list(
            dict.fromkeys(f.attname for f in (*meta.pk_fields, *meta.concrete_fields))
        )
        self.key_size = len(meta.pk_fields)
        self.has_plain_key = has_plain_key(model)
        stored = [] if self.has_plain_key else map(Stored, self.names[: self.key_size])
        self._key = slice(self.key_size) if self.has_plain_key else slice(len(self.names), None)
        self._all = rows_of(model, connection.alias).values_list(*self.names, *stored)
        compiler = self._all.all().query.get_compiler(connection=connection)
        compiler.as_sql()
        columns = [column[1] for column in compiler.select]
        self.table: str = connection.ops.quote_name(meta.db_table)
        # Whether RETURNING gives what a SELECT would.
        self.returns_whole = connection.vendor == "postgresql" and not (
            meta.parents or any(params for _, params in columns)
        )
        self.columns: list[str] = [text for text, _ in columns]
        self.key_columns = self.columns[self._key]
        selected = [column[0] for column in compiler.select[: len(self.names)]]
        self._converters = compiler.get_converters(selected)
        self._statements: dict[tuple[type[Model], bool], tuple[str, Any]] = {}

    def read(self, keys: list[Key], *, by: type[Model] | None = None, lock: bool = True) -> Rows:
        """The rows with these keys, which may be those of the parent's table `by`."""
        by = by or self.model
        lock = lock or has_stale_reads(self.connection)
        rows: list[RawRow] = []
        if len(keys) == 1 and self.key_size == 1:
            rows = self._fetch(*self.select_one(keys[0], by, lock))
        else:
            for page in pages(keys):
                queryset = with_keys(self._all, page, of=by).order_by("pk")
                rows += self._fetch(*self._compile(queryset, lock))
        found = {self.key(row): row for row in rows}
        if len(found) < len(rows):
            # Writes go by key, so they would reach rows that the caller's filter leaves out.
            raise NotSupportedError(
                f"Several rows of {self.model._meta.label} share a primary key, and events follow "
                "a record by that key. Declare the real one, with CompositePrimaryKey if need be."
            )
        return found

    def read_written(self, keys: list[Key]) -> Rows:
        """Rows that were just written. To miss one would be to lose its event in silence."""
        rows = self.read(keys, lock=False)
        if len(rows) < len(keys):
            raise self.lost_row()
        return rows

    def lost_row(self) -> NotSupportedError:
        return NotSupportedError(
            f"A row of {self.model._meta.label} was written and cannot be found by its primary "
            "key, so its event cannot be built. Perhaps the database changed that key, or a "
            "trigger or a view removed the row. Use suppress_events() to write it without events."
        )

    def key(self, row: RawRow) -> Key:
        return as_key(row[self._key])

    def pk(self, row: RawRow) -> Any:
        """The row's primary key, as an instance would have it."""
        if self.key_size == 1:
            pk = self._convert(0, row[0])
        else:
            pk = tuple(self._convert(i, row[i]) for i in range(self.key_size))
        if not self.has_plain_key:
            try:
                prepare(self.model, self.connection, pk)
            except Exception:
                # A field that refuses its own value can only find the record by the stored one.
                return as_key(row[: self.key_size])
        return pk

    def values(self, row: RawRow) -> dict[str, Any]:
        values = dict(zip(self.names, row, strict=False))
        for i in self._converters:
            values[self.names[i]] = self._convert(i, row[i])
        return values

    def changes(self, old: RawRow, new: RawRow) -> dict[str, tuple[Any, Any]]:
        # Both the stored and the converted values must differ. A custom type may not even equal
        # itself, and an encrypted field stores the same value differently each time.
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

    def select_one(self, key: Key, by: type[Model], lock: bool) -> tuple[str, Any]:
        """Every save() comes here, and compiling the query would cost more than running it."""
        if (by, lock) not in self._statements:
            self._statements[by, lock] = self._compile(with_keys(self._all, [None], of=by), lock)
        sql, params = self._statements[by, lock]
        return sql, (*params[:-1], key)

    def _compile(self, queryset: Any, lock: bool) -> tuple[str, Any]:
        queryset = locking(queryset, self.connection) if lock else queryset
        return compile_select(queryset, self.connection)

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


def _same(a: Any, b: Any) -> bool:
    try:
        if a != b:
            return bool(a != a and b != b)  # NaN
        # To Python, JSON's true is 1.
        if isinstance(a, dict | frozendict | list):
            return _as_json(a) == _as_json(b)
    except ValueError, TypeError, RecursionError:
        # Arrays of numbers refuse to be compared as a whole.
        return False
    return isinstance(a, bool) == isinstance(b, bool)


_as_json = json.JSONEncoder(sort_keys=True, default=str).encode
