"""What a handler is told about a record."""

import enum
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Final, Literal

from django.apps import apps
from django.db import DEFAULT_DB_ALIAS, models

from django_jobs.utils.query_caches import load_record

type Action = Literal["create", "update", "delete", "due"]


class Omitted(enum.Enum):
    OMITTED = "omitted"

    def __repr__(self) -> str:
        return "OMITTED"

    __str__ = __repr__


OMITTED: Final = Omitted.OMITTED


@dataclass(repr=False)
class Event:
    """One record was created, updated or deleted, or a moment declared with `At` has come."""

    action: Action
    # A label rather than the class, so that a stored event still opens when its model is gone.
    label: str
    pk: Any
    data: dict[str, Any]
    changes: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    omitted: tuple[str, ...] = ()
    using: str = DEFAULT_DB_ALIAS

    def __repr__(self) -> str:
        return f"<Event {self.action} {self.label} {self.pk!r}>"

    @property
    def model(self) -> type[models.Model]:
        return apps.get_model(self.label)

    @cached_property
    def instance(self) -> Any:
        """The record as it is now, or None if it is gone."""
        return load_record(self.model, self.using, self.pk)

    def followed_by(self, later: Event) -> Event:
        """Join two updates of one record: the first old values and the last new ones."""
        changes = dict(self.changes)
        for name, (old, new) in later.changes.items():
            changes[name] = (changes[name][0] if name in changes else old, new)
        return replace(later, changes=changes)
