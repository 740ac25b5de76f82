"""Events from delete(): the rows that go, and those that SET_NULL and its kin change.

Django's collector deletes a record and its cascade with several statements. `delete` puts one
`Deletion` around them all, and the wrapper of each statement reports its rows to that. A record may
be updated by one statement and removed by a later one, so such updates are held back, and it fires
one event.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Any

from django.db.models import Model, sql
from django.db.models.sql.constants import ROW_COUNT

from django_jobs.events.dispatch import RawRow, RowChange
from django_jobs.events.handlers import Handler, concrete
from django_jobs.events.orm.intercepted import Intercepted
from django_jobs.events.orm.keys import Key, lock, lock_roots, look_up, rows_of, with_keys
from django_jobs.events.orm.matching import matching
from django_jobs.events.orm.write import Snapshot, Write
from django_jobs.events.spool import pages
from django_jobs.events.suppression import listening

_current: ContextVar[Deletion | None] = ContextVar("django_jobs.deletion", default=None)


class Deletion(Write):
    """All the statements of one delete(), of which several may write the same record.

    Each row is read right before its statement, since signal receivers may write between them.
    """

    def __init__(self, collector: Any, models: list[Any], handlers: Sequence[Handler]) -> None:
        super().__init__(concrete(models[0]), collector.using, handlers)
        self.covers = set(map(concrete, models))
        self.has_written = True
        # Whether the collector is making its own updates, for SET_NULL and its kin.
        self.is_updating = False
        self._updated = [concrete(field.model) for field, _ in collector.field_updates]
        # The primary keys of the watched records that the collector is going to delete.
        self._doomed: dict[type[Model], set[Any]] = defaultdict(set)
        for model, instances in collector.data.items():
            if concrete(model) in self.models.values():
                to_python = model._meta.pk.to_python
                self._doomed[concrete(model)].update(to_python(obj.pk) for obj in instances)
        # Updates that have yet to fire: the first old row and the last new one.
        self._held: dict[str, dict[Any, tuple[RawRow, RawRow]]] = defaultdict(dict)
        collector.field_updates = _FieldUpdates(self, collector.field_updates)

    def removes_from(self, model: type[Model]) -> bool:
        """Whether it deletes watched records that have a row in this model's table."""
        return any(pks and issubclass(doomed, model) for doomed, pks in self._doomed.items())

    def fire(self, table: str, rows: Iterable[RowChange]) -> None:
        """Hold back an update if more is to happen to the record, so that it fires once."""
        model, held = self.models[table], self._held[table]
        repeats = sum(issubclass(model, updated) for updated in self._updated) > 1
        ready: list[RowChange] = []
        for pk, old, new in rows:
            if old and new and (repeats or pk in self._doomed[model]):
                held[pk] = (held[pk][0] if pk in held else old, new)
            elif old and pk in held:
                # A foreign key that was emptied on the way out still belongs in the delete event.
                columns = zip(*held.pop(pk), old, strict=True)
                ready.append((pk, tuple(now if a == b else a for a, b, now in columns), new))
            else:
                ready.append((pk, old, new))
        super().fire(table, ready)

    def release_updates(self) -> None:
        """Fire the updates that were held back, except for records that are still to go."""
        for table, held in self._held.items():
            doomed = self._doomed[self.models[table]]
            for pks in pages(pk for pk in list(held) if pk not in doomed):
                super().fire(table, [(pk, *held.pop(pk)) for pk in pks])

    def release_survivors(self) -> None:
        """Fire the updates of records that were to go, but that the database has kept."""
        for table, held in self._held.items():
            reader = self.reader(table)
            for page in pages(held.values()):
                rows = reader.read([reader.key(new) for _, new in page], lock=False)
                self._doomed[reader.model].difference_update(map(reader.pk, rows.values()))
        self.release_updates()


class _FieldUpdates(dict[Any, Any]):
    """Tells the collector's own updates, made while it walks this dict, from a receiver's."""

    def __init__(self, deletion: Deletion, updates: dict[Any, Any]) -> None:
        super().__init__(updates)
        self.deletion = deletion

    def items(self) -> Iterator[Any]:  # type: ignore[override]
        self.deletion.is_updating = True
        yield from super().items()
        self.deletion.is_updating = False
        self.deletion.release_updates()


def deletion_of(model: type[Model], using: str) -> Deletion | None:
    deletion = _current.get()
    covers = deletion and deletion.using == using and concrete(model) in deletion.covers
    return deletion if covers else None


def _models_of(collector: Any) -> list[type[Model]]:
    models = [model for model, instances in collector.data.items() if instances]
    models += [queryset.model for queryset in collector.fast_deletes]
    return models + [field.model for field, _ in collector.field_updates]


def handlers_of(collector: Any) -> tuple[Handler, ...]:
    listeners = (h for model in _models_of(collector) for h in listening(model))
    return tuple({h.origin: h for h in listeners if h.action != "create"}.values())


def delete(call: Intercepted) -> Any:
    collector = call.subject
    deletion = Deletion(collector, _models_of(collector), call.handlers)
    pks = [(obj, obj.pk) for instances in collector.data.values() for obj in instances]
    if deletion.is_futile:
        return call.proceed()
    try:
        with deletion.transaction():
            token = _current.set(deletion)
            try:
                result = call.proceed()
            finally:
                _current.reset(token)
            deletion.release_survivors()
        return result
    except Exception:
        # Django has taken the keys off the instances before an inline handler undoes the write.
        for obj, pk in pks:
            obj.pk = pk
        raise


def raw_delete(call: Intercepted) -> Any:
    """A delete by a filter, for which Django has loaded no records."""
    model, using = concrete(call.subject.model), call.arguments()["using"]
    if not (deleting := _deleting(model, using, call.handlers)):
        return call.proceed()

    def remove(found: list[Key]) -> Any:
        return call.proceed(with_keys(rows_of(call.subject.model, using), found))

    with deleting as write:
        return sum(_remove(write, model, keys, remove) for keys in matching(call.subject, using))


def delete_batch(call: Intercepted) -> Any:
    """A delete of loaded records, by their primary keys."""
    model, using = concrete(call.subject.model), call.arguments()["using"]
    if not (deleting := _deleting(model, using, call.handlers)):
        return call.proceed()

    def remove(found: list[Key]) -> Any:
        if len(found) == len(pks):
            return call.proceed(pk_list=pks)
        # Another transaction could yet insert one of the others, which we have not read.
        query = with_keys(rows_of(model, using), found).query.chain(sql.DeleteQuery)
        return query.get_compiler(using).execute_sql(ROW_COUNT)

    count = 0
    with deleting as write:
        for pks in pages(call.arguments()["pk_list"]):
            count += _remove(write, model, look_up(model, using, pks), remove)
    return count


def _deleting(
    model: type[Model], using: str, listeners: Sequence[Handler]
) -> AbstractContextManager[Write] | None:
    """The write that sees a delete from this model's table, if anything does."""
    handlers = [h for h in listeners if h.action == "delete" and issubclass(h.model, model)]
    if not handlers:
        return None
    if deletion := deletion_of(model, using):
        return nullcontext(deletion)
    write = Write(model, using, handlers)
    return None if write.is_futile else write.transaction()


def _remove(
    write: Write, model: type[Model], keys: list[Key], remove: Callable[[list[Key]], int]
) -> int:
    """Lock and read a page of rows, `remove` those that exist, and fire for those that went."""
    table = model._meta.label_lower
    if table in write.models and not model._meta.parents:
        before = write.lock({model: keys})
        found = list(before[table])
    else:
        lock_roots(model, write.using, keys)
        found = lock(model, write.using, keys)
        before = write.lock({model: found})
    if not found:
        return 0
    count = remove(found)
    write.has_written = True
    # A trigger may decline a delete. On a view, it may also count a row that it has kept.
    if count != len(found) or not model._meta.managed:
        before = _without(before, write.lock({model: found}))
    write.report(before, {})
    return count


def _without(snapshot: Snapshot, others: Snapshot) -> Snapshot:
    return {
        table: {key: row for key, row in rows.items() if key not in others[table]}
        for table, rows in snapshot.items()
    }
