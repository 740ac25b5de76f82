"""What people do to schedules: run one now, pause and resume."""

from collections.abc import Iterator
from contextlib import contextmanager

from django_jobs.db import clock
from django_jobs.db.connection import write_transaction
from django_jobs.models import Job, Schedule
from django_jobs.scheduler import maintenance, runs, status, storage, stored
from django_jobs.scheduler.declarations import Declaration, UnknownScheduleError


def run_now(name: str) -> Job | None:
    """Enqueue an extra run, even if the schedule is paused or busy. Housekeeping runs here."""
    declaration = status.find(name)
    if not declaration.is_active:
        raise UnknownScheduleError(f"{declaration.name} is meant for other environments.")
    with _locked(declaration) as (declaration, row):
        if not declaration.task:
            storage.note_outcomes(row, storage.last_jobs([row]))
            return runs.enqueue_one(runs.Run(declaration, row, clock.now()))
    maintenance.finish(declaration, clock.now())
    return None


def pause(name: str) -> bool:
    """Returns False if it was paused already."""
    with _locked(status.find(name)) as (_, row):
        was_paused, row.paused = row.paused, True
    return not was_paused


def resume(name: str) -> bool:
    """What fell due during the pause does not run. Returns False if it was not paused."""
    with _locked(status.find(name)) as (declaration, row):
        was_paused, row.paused, row.orphaned_at = row.paused, False, None
        if was_paused:
            row.next_run_at = declaration.timing.after(clock.now())
            row.rule = row.rule and declaration.rule
    return was_paused


@contextmanager
def _locked(declaration: Declaration) -> Iterator[tuple[Declaration, Schedule]]:
    """The schedule as it is once its row is locked. The row is saved afterwards."""
    name = declaration.name
    with write_transaction():
        if not isinstance(declaration, stored.StoredDeclaration):
            row = storage.lock_or_create(name, clock.now())
        elif found := storage.lock(storage.stored().filter(name=name), wait=True):
            row = found[name]
            declaration = stored.declaration_of(row)
        else:
            raise UnknownScheduleError(f"The schedule {name!r} has just been deleted.")
        yield declaration, row
        row.save()
