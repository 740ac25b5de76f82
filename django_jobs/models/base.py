"""What all of our models share: they live in the queue's database.

They are never read from a replica or a query cache: most writes to them are plain SQL, which no
cache hears of.
"""

from functools import cache
from typing import ClassVar, Self

from django.apps import apps
from django.conf import settings
from django.db import models, router

from django_jobs.internals.querysets import chosen_alias

# django-cachalot reads this setting when it is ready, which is after all models have loaded.
if apps.is_installed("cachalot"):
    _uncachable = getattr(settings, "CACHALOT_UNCACHABLE_APPS", ())
    settings.CACHALOT_UNCACHABLE_APPS = (*_uncachable, "django_jobs")


def alias() -> str:
    """The database that the queue lives in."""
    return router.db_for_write(_job_model())


@cache
def _job_model() -> type[models.Model]:
    return apps.get_model("django_jobs", "Job")


class QueueQuerySet[M: models.Model](models.QuerySet[M]):
    @property
    def db(self) -> str:
        return chosen_alias(self) or alias()

    def _should_cache(self, operation: str) -> bool:
        """django-cacheops asks this before each read."""
        return False


class QueueModel(models.Model):
    objects: ClassVar[models.Manager[Self]] = QueueQuerySet.as_manager()

    class Meta:
        abstract = True
        base_manager_name = "objects"
        default_permissions: ClassVar[tuple[str, ...]] = ()
