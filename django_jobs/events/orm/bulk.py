"""Events from bulk_create(), bulk_update() and update().

An update locks and reads the rows that it will change, a page at a time, and keeps them in a spool
so that memory stays bounded. After Django's statement it reads them again. bulk_update() comes down
to update(), and bulk_create() is seen at each of its INSERT statements.
"""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from django.db import transaction
from django.db.models import Model
from django.db.models.constants import OnConflict

from django_jobs.events.handlers import Handler, concrete
from django_jobs.events.orm.delete import deletion_of
from django_jobs.events.orm.intercepted import Intercepted
from django_jobs.events.orm.keys import lock_roots, look_up
from django_jobs.events.orm.matching import split_update
from django_jobs.events.orm.upserts import Insert
from django_jobs.events.orm.write import Snapshot, Write
from django_jobs.events.spool import Spool, pages
from django_jobs.events.suppression import is_silent


def bulk_create(call: Intercepted) -> Any:
    queryset, objs = call.subject, call.arguments()["objs"]
    model, may_update = concrete(queryset.model), call.arguments().get("update_conflicts")
    handlers = tuple(
        h
        for h in call.handlers
        if (h.action == "update" and may_update) or (h.action == "create" and h.model is model)
    )
    if not (handlers and objs):
        return call.proceed()
    # A generator may be slow, or write by itself, so it runs before the transaction.
    objs = list(objs)
    write = Write(model, _write_alias(queryset), handlers)
    if write.is_futile:
        return call.proceed(objs=objs)
    table = model._meta.label_lower
    fires_create = any(h.action == "create" for h in handlers)
    own = queryset.using(write.using)
    insert_batch = own._insert

    def insert(batch: list[Model], *args: Any, **options: Any) -> Any:
        write.has_written = True
        overwritten = [field.attname for field in options.get("update_fields") or ()]
        updates = options.get("on_conflict") is OnConflict.UPDATE
        fires_update = updates and any(h.sees(overwritten) for h in handlers)
        if not (fires_create or fires_update):
            return insert_batch(batch, *args, **options)
        before: Snapshot = {}
        result, inserted = Insert(model, write.connection, batch, options).run(
            lambda: insert_batch(batch, *args, **options),
            lambda keys: before.update(write.lock({model: keys}) if fires_update else {}),
        )
        after = write.reread(before)
        write.report(before, after | {table: after.get(table, {}) | inserted})
        return result

    # Django still splits the batches and fills in the objects; only each INSERT is ours.
    own._insert = insert
    with write.transaction():
        return call.proceed(own, objs=objs)


def bulk_update(call: Intercepted) -> Any:
    """It comes down to update(), but has no savepoint of its own to undo a handler's error."""
    if not any(h.action == "update" and h.runs_user_code for h in call.handlers):
        return call.proceed()
    with transaction.atomic(using=_write_alias(call.subject)):
        return call.proceed()


def update(call: Intercepted) -> Any:
    queryset, values = call.subject, call.kwargs
    model = concrete(queryset.model)
    # Django refuses to update a slice or a union.
    if queryset.query.is_sliced or queryset.query.combinator:
        return call.proceed()
    if not (updating := _updating(model, _write_alias(queryset), values, call.handlers)):
        return call.proceed()
    count = 0
    with updating as write:
        for key_pages, part, part_values in split_update(queryset, write.using, values):
            before = Spool(write.lock(lock_roots(model, write.using, keys)) for keys in key_pages)
            count += call.proceed(part, **part_values)
            for rows in before:
                write.report(rows, write.reread(rows))
    queryset._result_cache = None
    return count


def update_batch(call: Intercepted) -> Any:
    """SET_NULL and its kin, where a delete has loaded the records that they change."""
    model, using = concrete(call.subject.model), call.arguments()["using"]
    if not (updating := _updating(model, using, call.arguments()["values"], call.handlers)):
        return call.proceed()
    with updating as write:
        key_pages = (look_up(model, using, pks) for pks in pages(call.arguments()["pk_list"]))
        before = Spool(write.lock(lock_roots(model, using, keys)) for keys in key_pages)
        result = call.proceed()
        for rows in before:
            write.report(rows, write.reread(rows))
    return result


def _updating(
    model: type[Model], using: str, names: Iterable[str], handlers: tuple[Handler, ...]
) -> AbstractContextManager[Write] | None:
    """The write that sees an update of these fields, if anything does."""
    fields: list[Any] = [model._meta.get_field(name) for name in names]
    for field in fields:
        if field in field.model._meta.pk_fields:
            # Timers still listen inside suppress_events(), but must not stand in its way.
            if is_silent():
                return None
            raise ValueError(
                f"update() cannot change {field}: events follow a record by its primary key. "
                "Create a new record and delete the old one, or use suppress_events()."
            )
    columns = [field.attname for field in fields if field.concrete]
    seeing = [handler for handler in handlers if handler.sees(columns)]
    deletion = deletion_of(model, using)
    if deletion and deletion.is_updating and (seeing or deletion.removes_from(model)):
        return nullcontext(deletion)
    if not seeing or (write := Write(model, using, seeing)).is_futile:
        return None
    return write.transaction()


def _write_alias(queryset: Any) -> str:
    queryset._for_write = True
    return str(queryset.db)
