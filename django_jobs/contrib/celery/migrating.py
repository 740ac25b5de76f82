"""Tasks that a data migration sends before the job table has been migrated wait in memory."""

from typing import Any

from django.db.migrations.recorder import MigrationRecorder
from django.db.models.signals import post_migrate, pre_migrate

from django_jobs.api.calls import Call
from django_jobs.db.connection import current

# Our migrations that the running `migrate` has set out to apply.
_planned: set[tuple[str, str]] = set()
_waiting: list[Call] = []


def connect() -> None:
    pre_migrate.connect(_note_plan)
    post_migrate.connect(_enqueue_waiting)


def defer(call: Call) -> bool:
    """Keep the call for the end of `migrate` if it cannot be stored yet, and say so."""
    if not _planned or _planned <= MigrationRecorder(current()).applied_migrations().keys():
        return False
    _waiting.append(call)
    return True


def _note_plan(using: str, plan: Any = None, **kwargs: Any) -> None:
    if using == current().alias:
        forwards = [migration for migration, is_backwards in plan or () if not is_backwards]
        _planned.update((m.app_label, m.name) for m in forwards if m.app_label == "django_jobs")


def _enqueue_waiting(**kwargs: Any) -> None:
    _planned.clear()
    while _waiting:
        _waiting.pop(0).enqueue()
