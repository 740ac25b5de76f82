"""Events from save(). Its transaction lies between pre_save and post_save, and holds neither."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from django.db import DatabaseError, connections
from django.db.models import Model

from django_jobs.events.capture import Snapshot, Write
from django_jobs.events.suppression import listening
from django_jobs.store import records


def save_base(original: Callable[..., Any], instance: Model, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return original(instance, *args, **kwargs)
    except Exception:
        # Django gives up the caller's transaction at any error in a save. After a handler's
        # error, our savepoint has left it sound.
        if using := vars(instance._state).pop("undone_on", None):
            connections[using].needs_rollback = False
        raise


def save_parents(
    original: Callable[..., Any], instance: Model, /, cls: type[Model], *args: Any, **kwargs: Any
) -> Any:
    """Leave the parents of a watched record to `save_table`, which writes the record whole."""
    if cls._meta.parents and cls is instance._meta.concrete_model and listening(cls):
        vars(instance._state)["save_parents"] = original
        return False
    return original(instance, cls, *args, **kwargs)


def save_table(
    original: Callable[..., Any],
    instance: Any,
    /,
    raw: bool = False,
    cls: Any = None,
    force_insert: Any = False,
    force_update: bool = False,
    using: Any = None,
    update_fields: Any = None,
) -> Any:
    if raw or cls is not instance._meta.concrete_model or not (handlers := listening(cls)):
        return original(instance, raw, cls, force_insert, force_update, using, update_fields)
    model, meta, inserts = cls, cls._meta, force_insert or ()
    parents = vars(instance._state).pop("save_parents", None)

    def save(inserts: tuple[type[Model], ...]) -> Any:
        inserted = parents and parents(instance, model, using, update_fields, inserts)
        insert = bool(inserted or inserts)
        return original(instance, False, model, insert, force_update, using, update_fields)

    # Django inserts a new instance whose key has a default, even if given update_fields.
    is_new = bool(force_insert) or (
        instance._state.adding
        and not force_update
        and any(
            all(f.has_default() or f.has_db_default() for f in part._meta.pk_fields)
            for part in (model, *meta.all_parents)
        )
    )
    must_exist = bool(force_update or update_fields) and not is_new
    columns = [
        f.attname
        for f in (meta.concrete_fields if parents or not is_new else ())
        if not update_fields or f.name in update_fields or f.attname in update_fields
    ]
    handlers = tuple(
        h
        for h in handlers
        if (columns and h.sees(columns))
        or (h.action == "create" and issubclass(model, h.model) and not must_exist)
    )
    if not handlers:
        return save(inserts)

    write = Write(model, using, handlers)
    try:
        with write.transaction():
            before: Snapshot = {}
            missing: tuple[type[Model], ...] = ()
            if parents or any(h.action == "update" for h in handlers):
                before, missing = _lock(write, dict(_root_keys(instance, model)))
            with records.Returning(model, write.connection, keys=False) as returning:
                # Left to try an UPDATE first, Django could hit a row that came after our read.
                updated = save(inserts if must_exist else inserts + missing)
            if before or not updated:
                after = _stored(write, instance, before, returning.rows)
                if must_exist and missing and any(after.values()):
                    error = getattr(model, "NotUpdated", DatabaseError)
                    raise error("Forced update did not affect any rows.")
                write.report(before, after)
    except Exception:
        if write.has_savepoint and write.has_written and not write.connection.needs_rollback:
            vars(instance._state)["undone_on"] = using
        raise
    return updated


def _root_keys(
    instance: Model, model: type[Model], inherited: Any = None
) -> Iterator[tuple[type[Model], Any]]:
    """The key that save() will use in each topmost table, where it is known beforehand."""
    meta = model._meta
    key = getattr(instance, meta.pk.attname)
    key = inherited if key is None else key
    for parent, link in meta.parents.items():
        if link:
            yield from _root_keys(
                instance, parent, key if link is meta.pk else getattr(instance, link.attname)
            )
    if not meta.parents:
        if key is None and not instance._state.adding:
            key = meta.pk.get_pk_value_on_save(instance)
            setattr(instance, meta.pk.attname, key)
        if records.is_known(key):
            yield model, key


def _lock(write: Write, roots: dict[type[Model], Any]) -> tuple[Snapshot, tuple[type[Model], ...]]:
    """The stored records, and the topmost tables that have no row for them."""
    keys = {root: [key] for root, key in roots.items()}
    if list(write.models.values()) == list(roots):
        before = write.lock(keys)
        return before, tuple(root for root in roots if not before[root._meta.label_lower])
    missing = tuple(root for root in roots if not records.lock(root, write.using, keys[root]))
    return write.lock(keys), missing


def _stored(write: Write, instance: Model, before: Snapshot, rows: records.Rows) -> Snapshot:
    if rows and list(write.models.values()) == [write.model]:
        return dict.fromkeys(write.models, rows)
    keys: dict[str, Any] = {}
    for table, model in write.models.items():
        keys[table] = before.get(table, ())
        if not keys[table] and isinstance(instance, model):
            keys[table] = [records.key_of(instance, model)]
    return write.reread(keys)
