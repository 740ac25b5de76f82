"""What all of our models share: they live in the queue's database and never read a replica."""

from __future__ import annotations

from functools import cache
from typing import ClassVar, Self, TypeVar

from django.apps import apps
from django.db import models, router

M = TypeVar("M", bound=models.Model)


def alias() -> str:
    """The database that the queue lives in."""
    return router.db_for_write(_job_model())


@cache
def _job_model() -> type[models.Model]:
    return apps.get_model("django_jobs", "Job")


class QueueQuerySet(models.QuerySet[M]):
    @property
    def db(self) -> str:
        return self._db or alias()  # type: ignore[attr-defined]


class QueueModel(models.Model):
    objects: ClassVar[models.Manager[Self]] = QueueQuerySet.as_manager()

    class Meta:
        abstract = True
        base_manager_name = "objects"
        default_permissions: ClassVar[tuple[str, ...]] = ()
