"""Events from bulk_create(), bulk_update() and update()."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from django.db import transaction
from django.db.models import Model, QuerySet
from django.db.models.constants import OnConflict

from django_jobs.events.handlers import concrete
from django_jobs.events.orm.delete import deletion_of
from django_jobs.events.orm.matching import split_update
from django_jobs.events.orm.reading import lock_roots
from django_jobs.events.orm.upserts import Insert
from django_jobs.events.orm.write import Snapshot, Write
from django_jobs.events.spool import Spool, pages
from django_jobs.events.suppression import listening


def bulk_create(
    original: Callable[..., Any], queryset: Any, /, objs: Any, *args: Any, **kwargs: Any
) -> Any:
    if not (handlers := listening(queryset.model)):
        return original(queryset, objs, *args, **kwargs)
    model = concrete(queryset.model)
    may_update = any(args[2:]) or kwargs.get("update_conflicts")
    handlers = tuple(
        h
        for h in handlers
        if (h.action == "update" and may_update) or (h.action == "create" and h.model is model)
    )
    if not (handlers and objs):
        return original(queryset, objs, *args, **kwargs)
    # A generator may be slow, or write by itself, so it runs before the transaction.
    objs = list(objs)
    write = Write(model, _write_alias(queryset), handlers)
    table = model._meta.label_lower
    fires_create = any(h.action == "create" for h in handlers)
    own = queryset.using(write.using)
    insert_batch = own._insert

    def insert(batch: list[Model], **options: Any) -> Any:
        write.has_written = True
        overwritten = [field.attname for field in options.get("update_fields") or ()]
        updates = options.get("on_conflict") is OnConflict.UPDATE
        fires_update = updates and any(h.sees(overwritten) for h in handlers)
        if not (fires_create or fires_update):
            return insert_batch(batch, **options)
        before: Snapshot = {}
        result, inserted = Insert(model, write.connection, batch, options).run(
            lambda: insert_batch(batch, **options),
            lambda keys: before.update(write.lock({model: keys}) if fires_update else {}),
        )
        after = write.reread(before)
        write.report(before, after | {table: after.get(table, {}) | inserted})
        return result

    # Django still splits the batches and fills in the objects; only each INSERT is ours.
    own._insert = insert
    with write.transaction():
        return original(own, objs, *args, **kwargs)


def bulk_update(original: Callable[..., Any], queryset: Any, /, *args: Any, **kwargs: Any) -> Any:
    """It comes down to update(), but has no savepoint of its own to undo a handler's error."""
    if not any(h.action == "update" and h.runs_user_code for h in listening(queryset.model)):
        return original(queryset, *args, **kwargs)
    with transaction.atomic(using=_write_alias(queryset)):
        return original(queryset, *args, **kwargs)


def update(original: Callable[..., Any], queryset: Any, /, **values: Any) -> Any:
    model = queryset.model
    # Django refuses to update a slice or a union.
    if not listening(model) or queryset.query.is_sliced or queryset.query.combinator:
        return original(queryset, **values)
    if not (updating := _updating(model, _write_alias(queryset), values)):
        return original(queryset, **values)
    count = 0
    with updating as write:
        for key_pages, part, part_values in split_update(queryset, write.using, values):
            roots = (lock_roots(concrete(model), write.using, keys) for keys in key_pages)
            before = Spool(map(write.lock, roots))
            count += original(part, **part_values)
            for rows in before:
                write.report(rows, write.reread(rows))
    queryset._result_cache = None
    return count


def update_batch(
    original: Callable[..., Any], query: Any, pk_list: list[Any], values: dict[str, Any], using: str
) -> Any:
    if not listening(query.model):
        return original(query, pk_list, values, using)
    for keys in pages(pk_list):
        QuerySet(query.model, using=using).filter(pk__in=keys).update(**values)
    return None


def _updating(
    model: type[Model], using: str, names: Iterable[str]
) -> AbstractContextManager[Write] | None:
    """The write that sees an update of these fields, if anything does."""
    fields: list[Any] = [model._meta.get_field(name) for name in names]
    for field in fields:
        if field in field.model._meta.pk_fields:
            raise ValueError(
                f"update() cannot change {field}: events follow a record by its primary key. "
                "Create a new record and delete the old one, or use suppress_events()."
            )
    columns = [field.attname for field in fields if field.concrete]
    seeing = [handler for handler in listening(model) if handler.sees(columns)]
    deletion = deletion_of(model, using)
    if deletion and deletion.is_updating and (seeing or deletion.removes_from(model)):
        return nullcontext(deletion)
    return Write(concrete(model), using, seeing).transaction() if seeing else None


def _write_alias(queryset: Any) -> str:
    queryset._for_write = True
    return str(queryset.db)
