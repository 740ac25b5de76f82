"""Where each schedule stands. A stored schedule's row also says what it runs, and when."""

# NULL, unlike an empty string, keeps a row out of the sparse indexes.
# ruff: noqa: DJ001

from __future__ import annotations

from collections.abc import Callable
from datetime import time, tzinfo
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from asgiref.sync import sync_to_async
from django.db import models
from django.db.models import lookups
from django.utils.translation import gettext_lazy as _

from django_jobs.api.calls import Call
from django_jobs.api.definitions import JobDefinition
from django_jobs.api.options import Duration
from django_jobs.models.base import QueueModel, QueueQuerySet
from django_jobs.models.fields import MomentField, SparseIndex

if TYPE_CHECKING:
    CharField = models.CharField[str, str]
else:
    CharField = models.CharField


class Operations(NamedTuple):
    """The scheduler's functions behind this model's methods. It stands above the models."""

    set: Callable[..., Schedule]
    pause: Callable[[str], bool]
    resume: Callable[[str], bool]


_operations: Operations


def register(operations: Operations) -> None:
    global _operations
    _operations = operations


class NameField(CharField):
    """Names are stored in lower case, so a filter finds one however it was spelt for `set()`."""

    class_lookups = {
        "contains": lookups.IContains,
        "startswith": lookups.IStartsWith,
        "endswith": lookups.IEndsWith,
    }

    def get_prep_value(self, value: Any) -> Any:
        text = super().get_prep_value(value)
        return text and text.strip().lower()

    def deconstruct(self) -> Any:
        name, _path, args, kwargs = super().deconstruct()
        return name, "django.db.models.CharField", args, kwargs


class ScheduleQuerySet(QueueQuerySet["Schedule"]):
    def stored(self) -> ScheduleQuerySet:
        """Without the rows of the schedules in code and of housekeeping."""
        return self.exclude(job_name="")

    def set(
        self,
        name: str,
        job: JobDefinition[..., Any] | Call | str,
        *,
        cron: str | None = None,
        daily_at: str | time | None = None,
        every: Duration | str | None = None,
        timezone: str | tzinfo | None = None,
        catch_up: Literal["once", "skip", "all"] = "once",
        overlap: bool = False,
    ) -> Schedule:
        """Create or replace a stored schedule. A bad value raises ValidationError."""
        times = {"cron": cron, "daily_at": daily_at, "every": every, "timezone": timezone}
        return _operations.set(name, job, times, catch_up, overlap)

    async def aset(self, name: str, job: Any, **options: Any) -> Schedule:
        return await sync_to_async(self.set)(name, job, **options)

    set.alters_data = aset.alters_data = True  # type: ignore[attr-defined]  # noqa: A003


ScheduleManager = models.Manager.from_queryset(ScheduleQuerySet)

_EMPTY: dict[str, Any] = {"default": "", "db_default": ""}


class Schedule(QueueModel):
    name = NameField(_("name"), max_length=200, unique=True)
    # A digest of the timing that gave `next_run_at`. Empty until a scheduler has seen the row.
    rule = models.CharField(max_length=32, default="")
    next_run_at = MomentField(_("next run"))
    paused = models.BooleanField(_("paused"), default=False)
    # When it was paused because a record among its arguments is gone.
    orphaned_at = MomentField(null=True)

    # What a stored schedule runs. All of this is empty for a schedule in code.
    job_name = models.CharField(_("job"), max_length=255, **_EMPTY)
    payload = models.TextField(null=True)
    record_hash = models.CharField(max_length=32, null=True)
    # Only what `using()` changed, so that the runs follow later changes to the job's own options.
    queue_name = models.CharField(_("queue"), max_length=64, null=True)
    priority = models.SmallIntegerField(_("priority"), null=True)
    cron = models.CharField(max_length=500, **_EMPTY)
    daily_at = models.CharField(max_length=5, **_EMPTY)
    every = models.FloatField(null=True)
    timezone = models.CharField(_("time zone"), max_length=64, **_EMPTY)
    catch_up = models.CharField(max_length=4, default="once", db_default="once")
    overlap = models.BooleanField(default=False, db_default=False)

    last_due_at = MomentField(null=True)
    last_run_at = MomentField(_("last run"), null=True)
    last_job_id = models.BigIntegerField(null=True)
    # The oldest run that was unfinished when the row was last saved. Later runs may have ended.
    open_job_id = models.BigIntegerField(null=True)
    # Of the last run that is known to have ended. The last job's own row may be more recent.
    outcome = models.CharField(_("outcome"), max_length=9, default="")
    error = models.CharField(_("error"), max_length=1000, default="")
    # How many due times have been skipped since the last run.
    skipped = models.IntegerField(_("skipped"), default=0)

    objects: ClassVar[ScheduleManager[Schedule]] = ScheduleManager()

    class Meta(QueueModel.Meta):
        verbose_name = _("schedule")
        verbose_name_plural = _("schedules")
        default_permissions = ("add", "change", "delete", "view")
        permissions = (
            ("run_schedule", "Can run schedule"),
            ("pause_schedule", "Can pause and resume schedule"),
        )
        indexes = (
            # Finding what is due or late.
            models.Index(fields=["paused", "next_run_at"], name="djobs_schedule_due"),
            # Keeping a last run's outcome when its job is pruned.
            SparseIndex(fields=["last_job_id"], name="djobs_schedule_job"),
            # Reporting the schedules whose record is gone.
            SparseIndex(fields=["orphaned_at"], name="djobs_schedule_orphaned"),
        )

    def __str__(self) -> str:
        return self.name

    def pause(self) -> bool:
        """Returns False if it was paused already."""
        changed = _operations.pause(self.name)
        self.refresh_from_db()
        return changed

    def resume(self) -> bool:
        """What fell due during the pause does not run. Returns False if it was not paused."""
        changed = _operations.resume(self.name)
        self.refresh_from_db()
        return changed

    pause.alters_data = resume.alters_data = True  # type: ignore[attr-defined]
