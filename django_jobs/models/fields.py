"""The fields and indexes that keep our tables alike on every database."""

from __future__ import annotations

from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from django.conf import settings
from django.core.exceptions import ObjectDoesNotExist
from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.ddl_references import Statement
from django.db.models.fields.related_descriptors import ForwardManyToOneDescriptor
from django.utils import timezone

if TYPE_CHECKING:
    DateTimeField = models.DateTimeField[Any, Any]
    ForeignKey = models.ForeignKey[Any, Any]
else:
    DateTimeField = models.DateTimeField
    ForeignKey = models.ForeignKey


def to_utc(value: datetime) -> datetime:
    if value.tzinfo is None:
        value = value.replace(tzinfo=timezone.get_default_timezone())
    return value.astimezone(UTC)


def to_project(value: datetime) -> datetime:
    """The moment as the project expects it: aware, or local and naive if USE_TZ is off."""
    if settings.USE_TZ:
        return value
    return timezone.make_naive(value, timezone.get_default_timezone())


def to_column(value: datetime, vendor: str) -> str:
    """A UTC moment as SQL takes it."""
    text = value.isoformat(" ")
    return text if vendor == "postgresql" else text.removesuffix("+00:00")


class MomentField(DateTimeField):
    """Stored in UTC whatever USE_TZ says, because local times repeat when the clocks go back."""

    def get_db_prep_value(
        self, value: Any, connection: BaseDatabaseWrapper, prepared: bool = False
    ) -> str | None:
        value = value if prepared else self.get_prep_value(value)
        return None if value is None else to_column(to_utc(value), connection.vendor)

    def from_db_value(
        self, value: datetime | None, expression: Any, connection: BaseDatabaseWrapper
    ) -> datetime | None:
        if value is None or connection.vendor == "postgresql":
            return value
        return to_project(value.replace(tzinfo=UTC))


class _LooseDescriptor(ForwardManyToOneDescriptor):  # type: ignore[type-arg]
    def get_object(self, instance: models.Model) -> Any:
        with suppress(ObjectDoesNotExist):
            return super().get_object(instance)


class LooseForeignKey(ForeignKey):
    """A link with no constraint, which reads as None once the row that it points to is gone."""

    forward_related_accessor_class = _LooseDescriptor


class SparseIndex(models.Index):
    """Leaves out the rows whose first column is NULL, on databases that can.

    Django's own `condition` would draw a warning on MySQL, and create no index there.
    """

    def create_sql(self, model: Any, schema_editor: Any, using: str = "", **kw: Any) -> Statement:
        condition = self.condition_on(schema_editor.connection)
        index = models.Index(fields=self.fields, name=self.name, condition=condition)
        return index.create_sql(model, schema_editor, using, **kw)

    def condition_on(self, connection: BaseDatabaseWrapper) -> models.Q | None:
        present = models.Q(**{f"{self.fields[0]}__isnull": False})
        return present if connection.features.supports_partial_indexes else None


class StateIndex(SparseIndex):
    """Leaves out done jobs on PostgreSQL, the one planner that sees that queued is not done."""

    def condition_on(self, connection: BaseDatabaseWrapper) -> models.Q | None:
        return ~models.Q(state="done") if connection.vendor == "postgresql" else None


class FailureIndex(models.Index):
    """Holds only failed jobs. Where it must hold all, it has only its first column.

    That column does not change for a job that succeeds, so running one never updates the index.
    """

    def create_sql(self, model: Any, schema_editor: Any, using: str = "", **kw: Any) -> Statement:
        if schema_editor.connection.features.supports_partial_indexes:
            failed = models.Q(state="failed")
            index = models.Index(fields=self.fields, name=self.name, condition=failed)
        else:
            index = models.Index(fields=self.fields[:1], name=self.name)
        return index.create_sql(model, schema_editor, using, **kw)
