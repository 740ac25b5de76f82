"""Events from save(). Its transaction lies between pre_save and post_save, and holds neither."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from django.db import DatabaseError, IntegrityError, connections
from django.db.models import Model

from django_jobs.events.handlers import Handler
from django_jobs.events.orm.reading import is_known, key_of, lock
from django_jobs.events.orm.returning import Returning
from django_jobs.events.orm.write import Snapshot, Write
from django_jobs.events.suppression import listening

Tables = tuple[type[Model], ...]


class SavePlan(NamedTuple):
    """What follows from a model and the arguments of save()."""

    # Those that could fire.
    handlers: tuple[Handler, ...]
    must_exist: bool
    # The record has one table, and no other model watches it.
    is_alone: bool
    # Where only a create can fire, Django's answer is enough and nothing is read beforehand.
    must_read: bool
    only_jobs: bool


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
    inserts = instance._validate_force_insert(force_insert)
    parents = vars(instance._state).pop("save_parents", None)

    def save(missing: Tables = ()) -> Any:
        inserted = parents and parents(instance, cls, using, update_fields, inserts + missing)
        insert = bool(inserted or inserts or missing)
        return original(instance, False, cls, insert, force_update, using, update_fields)

    names = frozenset(update_fields or ())
    plan = _plan(cls, handlers, instance._state.adding, bool(force_insert), force_update, names)
    if not plan.handlers:
        return save()
    write = Write(cls, using, plan.handlers)
    try:
        with write.transaction():
            return _save(write, plan, instance, save)
    except Exception:
        if write.has_savepoint and write.has_written and not write.connection.needs_rollback:
            vars(instance._state)["undone_on"] = using
        raise


@lru_cache(1000)
def _plan(
    model: type[Model],
    handlers: tuple[Handler, ...],
    is_adding: bool,
    force_insert: bool,
    force_update: bool,
    names: frozenset[str],
) -> SavePlan:
    meta = model._meta
    # Django inserts a new instance whose key has a default, even if given update_fields.
    keys = (part._meta.pk_fields for part in (model, *meta.all_parents))
    has_default = any(all(f.has_default() or f.has_db_default() for f in key) for key in keys)
    is_new = force_insert or (is_adding and not force_update and has_default)
    must_exist = bool(force_update or names) and not is_new
    columns = [
        f.attname
        for f in (meta.concrete_fields if meta.parents or not is_new else ())
        if not names or f.name in names or f.attname in names
    ]
    handlers = tuple(
        h
        for h in handlers
        if (columns and h.sees(columns))
        or (h.action == "create" and issubclass(model, h.model) and not must_exist)
    )
    is_alone = not meta.parents and all(h.model is model for h in handlers)
    must_read = not is_alone or any(h.action == "update" for h in handlers)
    return SavePlan(handlers, must_exist, is_alone, must_read, all(h.job for h in handlers))


def _save(write: Write, plan: SavePlan, instance: Model, save: Callable[[Tables], Any]) -> Any:
    model, must_exist, is_alone = write.model, plan.must_exist, plan.is_alone
    returning = Returning(model, write.connection, may_begin=plan.only_jobs)
    given = dict(_root_keys(instance, model))
    roots = given if plan.must_read else {}

    if roots and is_alone and returning.lock_with_update(roots[model]):
        with returning:
            updated = save(())
        before = dict.fromkeys(write.models, returning.before)
        after = dict.fromkeys(write.models, returning.rows or returning.before)
        has_hit_unread_row = bool(updated and returning.rows and not returning.before)
    else:
        before, missing = _lock(write, roots, is_alone)
        with returning:
            # Left to try an UPDATE first, Django could hit a row that came after our read.
            updated = save(() if must_exist else missing)
        if updated and is_alone and not roots:
            return updated
        if is_alone and returning.rows:
            after = dict.fromkeys(write.models, returning.rows)
        else:
            after = _reread(write, instance, before, given)
        has_hit_unread_row = bool(must_exist and missing and any(after.values()))

    if has_hit_unread_row:
        # These are the errors of plain Django when it loses the same race.
        if must_exist:
            raise getattr(model, "NotUpdated", DatabaseError)("The update did not affect any rows.")
        raise IntegrityError(f"Another transaction has just created this {model._meta.label}.")
    write.report(before, after, is_last=is_alone)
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
        if is_known(key):
            yield model, key


def _lock(write: Write, roots: dict[type[Model], Any], is_alone: bool) -> tuple[Snapshot, Tables]:
    """The stored records, and the topmost tables that have no row for them."""
    keys = {root: [key] for root, key in roots.items()}
    if is_alone:
        before = write.lock(keys)
        return before, () if any(before.values()) else tuple(roots)
    missing = tuple(root for root in roots if not lock(root, write.using, keys[root]))
    return write.lock(keys), missing


def _reread(
    write: Write, instance: Model, before: Snapshot, given: dict[type[Model], Any]
) -> Snapshot:
    keys: dict[str, Any] = dict(before)
    for table, model in write.models.items():
        if not keys[table] and isinstance(instance, model):
            # MySQL hands a negative key back to the instance as an unsigned one.
            is_negative = isinstance(key := given.get(model), int) and key < 0
            keys[table] = [key if is_negative else key_of(instance, model)]
    return write.reread(keys)
