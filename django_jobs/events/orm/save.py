"""Events from save().

Django saves a record one table at a time, parents first. We hold back the parents, and wrap the
writes to all its tables in one transaction: lock and read the stored rows, let Django write, learn
the new rows, and report both to `Write`, which fires the events. That transaction lies between
pre_save and post_save, and holds neither.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from django.db import IntegrityError, connections
from django.db.models import Model

from django_jobs.events.handlers import Handler
from django_jobs.events.orm.intercepted import Intercepted
from django_jobs.events.orm.keys import (
    Key,
    is_known,
    key_of,
    lock,
    lock_roots,
    prepare,
    unreturned_key,
)
from django_jobs.events.orm.reading import reader
from django_jobs.events.orm.returning import Returning
from django_jobs.events.orm.write import Snapshot, Write

type Tables = tuple[type[Model], ...]


class SavePlan(NamedTuple):
    """What follows from a model and the arguments of save()."""

    # Those that could fire.
    handlers: tuple[Handler, ...]
    # Django raises rather than insert.
    must_exist: bool
    # The record has one table, and no other model watches it.
    is_alone: bool
    # Where only a create can fire, Django's answer is enough and nothing is read beforehand.
    must_read: bool
    # No handler is inline.
    only_jobs: bool


def save_base(call: Intercepted) -> Any:
    try:
        return call.proceed()
    except Exception:
        # Django gives up the caller's transaction at any error in a save. After a handler's
        # error, our savepoint has left it sound.
        if using := vars(call.subject._state).pop("undone_on", None):
            connections[using].needs_rollback = False
        raise


def save_parents(call: Intercepted) -> Any:
    """Leave the parents of a watched record to `save_table`, which writes the record whole."""
    model = call.subject._meta.concrete_model
    if call.arguments()["cls"] is not model or not model._meta.parents:
        return call.proceed()
    vars(call.subject._state)["save_parents"] = call
    return False


def save_table(call: Intercepted) -> Any:
    instance, given = call.subject, call.arguments()
    if (model := given["cls"]) is not instance._meta.concrete_model:
        return call.proceed()
    parents: Intercepted | None = vars(instance._state).pop("save_parents", None)
    # The tables for which the caller has forced an INSERT.
    inserts: Tables = parents.arguments()["force_insert"] if parents else ()
    is_raw = given.get("raw")

    def save(missing: Tables = ()) -> Any:
        """Django's own save. It inserts at once where a topmost table is `missing` its row."""
        inserted = parents and parents.proceed(force_insert=inserts + missing)
        return call.proceed(force_insert=True) if inserted or missing else call.proceed()

    if is_raw:
        # A raw save writes the model's own table only.
        handlers = tuple(h for h in call.handlers if issubclass(h.model, model))
        plan = SavePlan(handlers, False, False, True, False)
    else:
        forced = bool(given.get("force_insert") or inserts)
        names = frozenset(given.get("update_fields") or ())
        is_adding, force_update = instance._state.adding, bool(given.get("force_update"))
        plan = _plan(model, call.handlers, is_adding, forced, force_update, names)
    if not plan.handlers or (write := Write(model, given["using"], plan.handlers)).is_futile:
        return save()
    try:
        with write.transaction():
            return (
                _save_raw(write, instance, save) if is_raw else _save(write, plan, instance, save)
            )
    except Exception:
        if write.has_savepoint and write.has_written and not write.connection.needs_rollback:
            vars(instance._state)["undone_on"] = write.using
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
    """Save a record, and report its rows from before and after.

    On PostgreSQL, a record with one table is locked and read in the UPDATE's own round trip.
    Otherwise its rows are locked first, and read again afterwards unless RETURNING has given them.
    """
    model, must_exist, is_alone = write.model, plan.must_exist, plan.is_alone
    returning = _returning(write, may_begin=plan.only_jobs)
    given = dict(_root_keys(instance, model))
    roots = {r: prepare(r, write.connection, given[r]) for r in (given if plan.must_read else ())}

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
            if plan.must_read:
                # Its key is an expression, so we could not read the row that it has changed.
                write.has_written = True
                raise returning.reader.lost_row()
            return updated
        if is_alone and returning.rows:
            after = dict.fromkeys(write.models, returning.rows)
        else:
            after = _reread(write, instance, before, given, None if updated else returning)
        has_hit_unread_row = bool(must_exist and missing and any(after.values()))

    if has_hit_unread_row:
        raise _lost_race(model, must_exist)
    write.report(before, after, is_last=is_alone)
    return updated


def _save_raw(write: Write, instance: Model, save: Callable[[Tables], Any]) -> Any:
    """A save_base(raw=True) outside a fixture, as when a record is given a child's row.

    A record exists once each of its tables has its row, so that is the save which creates it.
    """
    model, pk = write.model, getattr(instance, write.model._meta.pk.attname)
    given = [prepare(model, write.connection, pk)] if is_known(pk) else []
    lock_roots(model, write.using, given)
    keys = lock(model, write.using, given)
    before = write.lock({model: keys})
    with _returning(write) as returning:
        updated = save(())
    write.has_written = True
    if updated and not keys and lock(model, write.using, given):
        raise _lost_race(model, must_exist=False)
    if not updated and returning.has_inserted():
        keys = returning.keys or [key_of(instance, model, write.connection)]
    if len(lock(model, write.using, keys)) < len(keys):
        raise returning.reader.lost_row()
    write.report(before, write.lock({model: keys}))
    return updated


def _returning(write: Write, may_begin: bool = False) -> Returning:
    own = reader(write.model, write.connection)
    write.readers[write.model._meta.label_lower] = own
    return Returning(own, keys=not own.has_plain_key, may_begin=may_begin)


def _lost_race(model: type[Model], must_exist: bool) -> Exception:
    """The error of plain Django when another transaction inserts the row during a save."""
    if must_exist:
        kind: type[Exception] = model.NotUpdated  # type: ignore[attr-defined]
        return kind("The update did not affect any rows.")
    return IntegrityError(f"Another transaction has just created this {model._meta.label}.")


def _root_keys(
    instance: Model, model: type[Model], inherited: Any = None
) -> Iterator[tuple[type[Model], Any]]:
    """The primary key that save() will use in each topmost table, where it is known beforehand."""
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


def _lock(write: Write, roots: dict[type[Model], Key], is_alone: bool) -> tuple[Snapshot, Tables]:
    """The stored records, and the topmost tables that have no row for them."""
    keys = {root: [key] for root, key in roots.items()}
    if is_alone:
        before = write.lock(keys)
        return before, () if any(before.values()) else tuple(roots)
    missing = tuple(root for root in roots if not lock(root, write.using, keys[root]))
    return write.lock(keys), missing


def _reread(
    write: Write,
    instance: Model,
    before: Snapshot,
    given: dict[type[Model], Any],
    insert: Returning | None,
) -> Snapshot:
    """The records after the save. `insert` has seen the INSERT, if Django made one."""
    write.has_written = True
    after: Snapshot = {}
    for table, model in write.models.items():
        own = write.reader(table)
        if before[table]:
            after[table] = own.read_written(list(before[table]))
        elif insert and insert.keys and model is write.model:
            after[table] = own.read_written(insert.keys)
        elif isinstance(instance, model):
            pk = given.get(model)
            # MySQL hands a negative key back to the instance as an unsigned one.
            if not (isinstance(pk, int) and pk < 0):
                pk = getattr(instance, model._meta.pk.attname)
            keys = [prepare(model, write.connection, pk)] if is_known(pk) else []
            after[table] = own.read(keys, lock=False)
            # There is rightly no row if a trigger declined the INSERT, or if update_fields left
            # Django with nothing to write.
            if not after[table] and insert and insert.has_inserted():
                raise own.lost_row() if keys else unreturned_key(model)
    return after
