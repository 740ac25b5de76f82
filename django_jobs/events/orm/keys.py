"""Finding and locking rows by their primary keys, in the form in which they are stored.

A key that goes from the database to Python and back need not come out the same: SQLite compares
dates as text, and a custom field may change case. So a `Key` is what the driver returned, and goes
back as a parameter untouched. Our reads run on a plain cursor, where no query cache sees them.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from django.core.exceptions import EmptyResultSet
from django.db import NotSupportedError, connections, models
from django.db.models import Expression, Func, Model, QuerySet
from django.db.models.sql.where import AND

from django_jobs.events import spool
from django_jobs.events.spool import pages

# The value of the key's column, or for a composite key a tuple of them.
Key = Any

# Django's own fields, but not their subclasses, read these back exactly as they wrote them.
_PLAIN_FIELDS = {
    *(models.AutoField, models.BigAutoField, models.SmallAutoField),
    *(models.IntegerField, models.BigIntegerField, models.SmallIntegerField),
    *(models.PositiveIntegerField, models.PositiveBigIntegerField),
    *(models.CharField, models.SlugField, models.TextField, models.UUIDField),
}


class Stored(Func):
    """A column as it is stored, past whatever its field does to select and convert it."""

    template = "%(expressions)s"
    output_field: Any = models.Field()

    def as_sqlite(self, compiler: Any, connection: Any, **extra: Any) -> Any:
        # The driver parses a bare column by its declared type, and leaves an expression alone.
        return self.as_sql(compiler, connection, template="+%(expressions)s", **extra)


class HasKey(Expression):
    """The condition that these columns hold one of the keys."""

    output_field: Any = models.BooleanField()

    def __init__(self, columns: Sequence[Any], keys: Sequence[Key]) -> None:
        super().__init__()
        self.columns, self.keys = list(columns), keys

    def get_source_expressions(self) -> list[Any]:
        return self.columns

    def set_source_expressions(self, exprs: Sequence[Any]) -> None:
        self.columns = list(exprs)

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, Any]:
        if not self.keys:
            raise EmptyResultSet
        names = [compiler.compile(column)[0] for column in self.columns]
        if len(names) == 1:
            return f"{names[0]} IN ({', '.join(['%s'] * len(self.keys))})", tuple(self.keys)
        one = " AND ".join(f"{name} = %s" for name in names)
        # Nested by pages, since SQLite refuses a condition that is 1,000 terms deep.
        groups = (" OR ".join([one] * len(page)) for page in pages(self.keys))
        return f"(({') OR ('.join(groups)}))", tuple(part for key in self.keys for part in key)


def rows_of(model: type[Model], using: str) -> Any:
    """Every row, past any manager that might hide some."""
    return QuerySet(model, using=using).order_by()


def with_keys(queryset: Any, keys: Sequence[Key], of: type[Model] | None = None) -> Any:
    """The queryset's rows that have these keys, which may be those `of` a parent's table."""
    narrowed = queryset.all()
    narrowed.query.where.add(HasKey(_key_columns(narrowed, of), keys), AND)
    return narrowed


def select_keys(queryset: Any, of: type[Model] | None = None) -> Any:
    """A queryset that selects only keys. It can be narrowed further, and is for `fetch_keys`."""
    keys = queryset.all()
    keys.query.clear_select_clause()
    keys.query.select = tuple(map(Stored, _key_columns(keys, of)))
    return keys


def _key_columns(queryset: Any, of: type[Model] | None) -> list[Any]:
    fields = (of or queryset.model)._meta.pk_fields
    return [queryset.query.resolve_ref(field.attname) for field in fields]


def fetch_keys(keys: Any, *, on_server: bool = False) -> Iterator[Key]:
    """Run a queryset from `select_keys`. `on_server` asks for a server-side cursor."""
    connection = connections[keys.db]
    with suppress(EmptyResultSet):
        sql, params = compile_select(keys, connection)
        with connection.chunked_cursor() if on_server else connection.cursor() as cursor:
            cursor.execute(sql, params)
            while rows := cursor.fetchmany(spool.PAGE_SIZE):
                yield from map(as_key, rows)


def compile_select(queryset: Any, connection: Any) -> tuple[str, Any]:
    sql, params = queryset.query.clone().get_compiler(connection=connection).as_sql()
    return sql, params


def as_key(columns: Sequence[Any]) -> Key:
    return columns[0] if len(columns) == 1 else tuple(columns)


def has_plain_key(model: type[Model]) -> bool:
    """Whether preparing an instance's primary key is sure to give the stored one."""
    fields = map(_target, model._meta.pk_fields)
    return all(type(field) in _PLAIN_FIELDS and not field.has_db_default() for field in fields)


def prepare(model: type[Model], connection: Any, pk: Any) -> Key:
    """The key that Django sends to the database for this primary key of an instance."""
    fields = model._meta.pk_fields
    if len(fields) == 1:
        return _target(fields[0]).get_db_prep_value(pk, connection)
    parts = zip(map(_target, fields), pk, strict=True)
    return tuple(field.get_db_prep_value(part, connection) for field, part in parts)


def look_up(model: type[Model], using: str, pks: list[Any]) -> list[Key]:
    """Keys for the rows that `filter(pk__in=pks)` finds."""
    if has_plain_key(model) and len(model._meta.pk_fields) == 1 and all(map(is_known, pks)):
        connection = connections[using]
        return [prepare(model, connection, pk) for pk in pks]
    return list(fetch_keys(select_keys(rows_of(model, using).filter(pk__in=pks))))


def _target(field: Any) -> Any:
    while field.remote_field:
        field = field.target_field
    return field


def is_known(pk: Any) -> bool:
    """Whether an instance's primary key is a value, and not one that the database is to make."""
    if isinstance(pk, tuple):
        return all(map(is_known, pk))
    return pk is not None and not hasattr(pk, "resolve_expression")


def key_of(instance: Model, model: type[Model], connection: Any) -> Key:
    """The key of the row that was just written for the instance, where the database gave none."""
    if not is_known(pk := getattr(instance, model._meta.pk.attname)):
        raise unreturned_key(model)
    return prepare(model, connection, pk)


def unreturned_key(model: type[Model]) -> NotSupportedError:
    return NotSupportedError(
        f"The database made the primary key of this {model._meta.label} and did not return it, "
        "so its event cannot be built. Give the key a default= in Python."
    )


def locking(queryset: Any, connection: Any) -> Any:
    # The weaker lock lets others insert rows that refer to these.
    return queryset.select_for_update(no_key=connection.features.has_select_for_no_key_update)


def lock(model: type[Model], using: str, keys: list[Key]) -> list[Key]:
    """Lock the rows in the model's own table, and return the keys of those that exist."""
    rows = locking(select_keys(rows_of(model, using).order_by("pk")), connections[using])
    return [key for page in pages(keys) for key in fetch_keys(with_keys(rows, page))]


def lock_roots(model: type[Model], using: str, keys: list[Key]) -> dict[type[Model], list[Key]]:
    """Lock a child's rows in its topmost tables, and return their keys there.

    Every writer of a child locks these first, so that no two deadlock. A model without parents is
    its own topmost table, and is left for the read that follows to lock.
    """
    roots = {}
    for root in model._meta.all_parents:
        if not root._meta.parents:
            children = with_keys(rows_of(model, using), keys)
            roots[root] = lock(root, using, list(fetch_keys(select_keys(children, of=root))))
    return roots or {model: keys}
