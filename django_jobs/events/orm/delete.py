"""Events from delete(): the rows that go, and those that SET_NULL and its kin change."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Any

from django.db.models import Model, QuerySet

from django_jobs.events.dispatch import RawRow, RowChange
from django_jobs.events.handlers import Handler, concrete
from django_jobs.events.orm.matching import matching
from django_jobs.events.orm.reading import lock, lock_roots
from django_jobs.events.orm.write import Write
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
        self.is_updating = False
        self._updated = [concrete(field.model) for field, _ in collector.field_updates]
        self._doomed: dict[type[Model], set[Any]] = defaultdict(set)
        for model, instances in collector.data.items():
            if concrete(model) in self.models.values():
                to_python = model._meta.pk.to_python
                self._doomed[concrete(model)].update(to_python(obj.pk) for obj in instances)
        self._held: dict[str, dict[Any, tuple[RawRow, RawRow]]] = defaultdict(dict)
        collector.field_updates = _FieldUpdates(self, collector.field_updates)

    def removes_from(self, model: type[Model]) -> bool:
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
        for table, held in self._held.items():
            for pks in pages(p for p in list(held) if p not in self._doomed[self.models[table]]):
                super().fire(table, [(pk, *held.pop(pk)) for pk in pks])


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


def delete(original: Callable[..., Any], collector: Any) -> Any:
    models = [model for model, instances in collector.data.items() if instances]
    models += [queryset.model for queryset in collector.fast_deletes]
    models += [field.model for field, _ in collector.field_updates]
    handlers = {h.origin: h for model in models for h in listening(model) if h.action != "create"}
    if not handlers:
        return original(collector)
    deletion = Deletion(collector, models, list(handlers.values()))
    keys = [(obj, obj.pk) for instances in collector.data.values() for obj in instances]
    try:
        with deletion.transaction():
            token = _current.set(deletion)
            try:
                return original(collector)
            finally:
                _current.reset(token)
    except Exception:
        # Django has taken the keys off the instances before an inline handler undoes the write.
        for obj, pk in keys:
            obj.pk = pk
        raise


def raw_delete(original: Callable[..., Any], queryset: Any, using: str) -> Any:
    model = queryset.model
    if not (deleting := _deleting(model, using)):
        return original(queryset, using)

    def remove(keys: list[Any]) -> Any:
        return original(QuerySet(model).filter(pk__in=keys), using)

    with deleting as write:
        return _remove(write, concrete(model), matching(queryset, using), remove)


def delete_batch(original: Callable[..., Any], query: Any, pk_list: list[Any], using: str) -> Any:
    if not (deleting := _deleting(query.model, using)):
        return original(query, pk_list, using)
    with deleting as write:
        key_pages = pages(pk_list)
        return _remove(write, concrete(query.model), key_pages, lambda k: original(query, k, using))


def _deleting(model: type[Model], using: str) -> AbstractContextManager[Write] | None:
    table = concrete(model)
    handlers = [h for h in listening(model) if h.action == "delete" and issubclass(h.model, table)]
    if not handlers:
        return None
    if deletion := deletion_of(model, using):
        return nullcontext(deletion)
    return Write(table, using, handlers).transaction()


def _remove(
    write: Write, model: type[Model], key_pages: Iterable[list[Any]], remove: Callable[..., Any]
) -> int:
    count = 0
    table = model._meta.label_lower
    for keys in key_pages:
        if table in write.models and not model._meta.parents:
            before = write.lock({model: keys})
            found = list(before[table])
        else:
            lock_roots(model, write.using, keys)
            found = lock(model, write.using, keys)
            before = write.lock({model: found})
        if found:
            count += remove(found[::-1])
            write.report(before, {})
    return count
