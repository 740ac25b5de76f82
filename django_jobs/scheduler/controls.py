"""What people do to schedules: run one now, pause and resume."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from django_jobs.db import clock
from django_jobs.db.connection import write_transaction
from django_jobs.models import Job, Schedule
from django_jobs.scheduler import maintenance, service, status, storage
from django_jobs.scheduler.declarations import Declaration, UnknownScheduleError


def run_now(name: str) -> Job | None:
    """Enqueue an extra run, even if the schedule is paused or busy. Housekeeping runs here."""
    declaration = status.find(name)
    if not declaration.is_active:
        raise UnknownScheduleError(f"{declaration.name} is meant for other environments.")
    with _locked(declaration) as row:
        if not declaration.task:
            storage.note_outcomes(row, storage.last_jobs([row]))
            return service.enqueue(declaration, row, clock.now())
    maintenance.finish(declaration, clock.now())
    return None


def pause(name: str) -> bool:
    """Returns False if it was paused already."""
    with _locked(status.find(name)) as row:
        was_paused, row.paused = row.paused, True
    return not was_paused


def resume(name: str) -> bool:
    """What fell due during the pause does not run. Returns False if it was not paused."""
    declaration = status.find(name)
    with _locked(declaration) as row:
        was_paused, row.paused = row.paused, False
        if was_paused:
            row.next_run_at = declaration.timing.after(clock.now())
            row.rule = row.rule and declaration.rule
    return was_paused


@contextmanager
def _locked(declaration: Declaration) -> Iterator[Schedule]:
    name = declaration.name
    with write_transaction():
        storage.create([Schedule(name=name, next_run_at=clock.now())])
        row = storage.lock([storage.read([name])[name].pk], wait=True)[name]
        yield row
        row.save()
