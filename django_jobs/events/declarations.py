"""What users write down: `Events`, `On`, `At` and `watch()`."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass
from datetime import time, timedelta
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db.models import Model
from django.dispatch import Signal

from django_jobs.serialization.event import Action, Event

Target = str | Callable[[Event], object]
Names = str | Iterable[str]


class Misdeclared(ImproperlyConfigured):
    """A mistake in a declaration. The system check reports it under this number."""

    def __init__(self, number: int, message: str) -> None:
        super().__init__(message)
        self.number = number


@dataclass(frozen=True)
class On:
    """A handler, with the conditions under which it fires."""

    handler: Target
    _: KW_ONLY
    fields: Names | None = None
    when: Callable[[Event], object] | None = None
    inline: bool = False

    def __post_init__(self) -> None:
        if self.fields is not None:
            object.__setattr__(self, "fields", _several(self.fields))


@dataclass(frozen=True)
class At:
    """A job to run when the date in a field comes, or some time before or after it."""

    field: str
    handler: Target
    _: KW_ONLY
    before: float | timedelta | None = None
    after: float | timedelta | None = None
    time: str | time | None = None
    when: Callable[[Event], object] | None = None


Handlers = Target | On | Iterable[Target | On]


class Events:
    """As an attribute of a model, the handlers that its writes fire."""

    def __init__(
        self,
        *,
        create: Handlers = (),
        update: Handlers = (),
        delete: Handlers = (),
        at: At | Iterable[At] = (),
        include: Names = (),
        exclude: Names = (),
    ) -> None:
        given: dict[Action, Handlers] = {"create": create, "update": update, "delete": delete}
        self.handlers: list[tuple[Action, On | At]] = [
            (action, on if isinstance(on, On) else On(on))
            for action, handlers in given.items()
            for on in _several(handlers)
        ]
        # Each kind of write may move a timer. Anything but an At is left for the checks to report.
        self.handlers += [
            (action, each) if isinstance(each, At) else ("due", On(each))
            for each in _several(at)
            for action in given
        ]
        self.include = _several(include)
        self.exclude = _several(exclude)
        # It may be assigned to a model that has been written to already.
        changed.send(None)

    def __set_name__(self, owner: type, name: str) -> None:
        # Kept apart from the attribute, which a `related_name="events"` would silently replace.
        _attributes.setdefault(owner, {})[name] = self


_attributes: dict[type, dict[str, Events]] = {}
watched: list[tuple[type[Model] | str, Events]] = []
changed = Signal()


def watch(
    model: type[Model] | str,
    *,
    create: Handlers = (),
    update: Handlers = (),
    delete: Handlers = (),
    at: At | Iterable[At] = (),
    include: Names = (),
    exclude: Names = (),
) -> None:
    """Declare events for a model that you don't own, given as its class or "app.Model"."""
    given: Any = model
    if not (isinstance(given, str) or (isinstance(given, type) and issubclass(given, Model))):
        raise TypeError(
            f'watch() takes a model or its "app.Model" label, not {model!r}. '
            "For many-to-many links, pass the field's .through."
        )
    events = Events(
        create=create, update=update, delete=delete, at=at, include=include, exclude=exclude
    )
    subject = model.strip().lower() if isinstance(model, str) else model
    # Django may call an app's ready() more than once.
    if not any(other == subject and vars(known) == vars(events) for other, known in watched):
        watched.append((subject, events))
        changed.send(None)


def declared_on(model: type[Model]) -> Iterator[Events]:
    """The model's own declarations, and those it has from abstract models and mixins."""
    # A concrete or proxy base answers for everything above it.
    bases = [b for b in model.__mro__[1:] if hasattr(b, "_meta") and not b._meta.abstract]
    overridden: set[str] = set()
    for owner in (model,) if _is_history(model) else model.__mro__:
        if any(issubclass(base, owner) for base in bases):
            continue
        own = {name: value for name, value in vars(owner).items() if type(value) is Events}
        own |= _attributes.get(owner, {})
        yield from (events for name, events in own.items() if name not in overridden)
        overridden.update(own, (name for name, value in vars(owner).items() if value is None))
        yield from (events for subject, events in watched if subject is owner)
    # An app's label may have capitals, which `label_lower` keeps.
    yield from (events for subject, events in watched if subject == model._meta.label.lower())


def _is_history(model: type[Model]) -> bool:
    """Whether it is django-simple-history's log of another model, whose bases it may share."""
    return any(base.__module__ == "simple_history.models" for base in model.__mro__) and hasattr(
        model, "instance_type"
    )


def _several(value: Any) -> tuple[Any, ...]:
    if isinstance(value, Iterable) and not isinstance(value, str):
        return tuple(value)
    return () if value is None else (value,)
