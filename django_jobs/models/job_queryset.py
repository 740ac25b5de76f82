"""`Job.objects`: finding jobs, and acting on many at once."""

from __future__ import annotations

from types import ModuleType
from typing import TYPE_CHECKING, Any

from asgiref.sync import sync_to_async
from django.db import models

from django_jobs.api import scopes
from django_jobs.models.base import QueueQuerySet
from django_jobs.models.scopes import about, in_scope

if TYPE_CHECKING:
    from django_jobs.models.job import Job  # noqa: F401


def controls() -> ModuleType:
    """Imported late, because the engine imports the models."""
    from django_jobs.engine import controls

    return controls


class JobQuerySet(QueueQuerySet["Job"]):
    def about(self, record: models.Model | type[models.Model], pk: Any = None) -> JobQuerySet:
        """The jobs whose event or first model argument is this record, for the active tenant."""
        if isinstance(record, models.Model):
            pk = record.pk
        if pk is None:
            raise ValueError("about() takes a saved record, or a model and a primary key.")
        return self.filter(about(record, pk))

    def in_scope(self, **values: Any) -> JobQuerySet:
        """The jobs of a tenant, as in `in_scope(Tenant="acme")`, or else of the active one."""
        return self.filter(in_scope(values or scopes.current()))

    def retry(self) -> int:
        """Give the failed and cancelled jobs a fresh set of attempts, and return how many."""
        return int(controls().retry(self))

    def cancel(self) -> int:
        """Cancel the jobs that have not ended, stopping those that run, and return how many."""
        return int(controls().cancel(self))

    def run_now(self) -> int:
        """Make the scheduled jobs due, which ends a workflow's sleep, and return how many."""
        return int(controls().run_now(self))

    def signal(self, name: str, data: Any = None) -> int:
        """Send a signal to the jobs that have not ended, and return how many."""
        return int(controls().signal(self, name, data))

    async def asignal(self, name: str, data: Any = None) -> int:
        return await sync_to_async(self.signal)(name, data)

    def delete(self) -> tuple[int, dict[str, int]]:
        count = int(controls().delete(self))
        return count, {self.model._meta.label: count} if count else {}

    retry.alters_data = cancel.alters_data = True  # type: ignore[attr-defined]
    run_now.alters_data = delete.alters_data = True  # type: ignore[attr-defined]
    signal.alters_data = asignal.alters_data = True  # type: ignore[attr-defined]
    delete.queryset_only = True  # type: ignore[attr-defined]
