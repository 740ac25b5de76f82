"""Running housekeeping. Its chores are no jobs, so they need no slot and no queue."""

from __future__ import annotations

import logging
from datetime import datetime

from django.apps import apps

from django_jobs.db import clock
from django_jobs.db.errors import is_lock_error, is_outage
from django_jobs.engine.service import Service
from django_jobs.housekeeping import rollup, tasks
from django_jobs.models import Schedule
from django_jobs.scheduler.declarations import Declaration
from django_jobs.scheduler.service import rows_of
from django_jobs.scheduler.timing import Every
from django_jobs.utils.text import one_line

logger = logging.getLogger("django_jobs")

MOST_TURNS = 100
SESSIONS = "housekeeping.sessions"
# In the order of a round. An idle worker must leave the job table alone most of the time.
_TASKS = (
    ("housekeeping.statistics", 30, "Count the jobs that have ended", rollup.roll_up),
    ("housekeeping.prune", 60, "Delete old jobs and statistics", tasks.prune),
    ("housekeeping.forget", 300, "Forget dead workers and removed schedules", tasks.forget),
    (SESSIONS, 3600, "Clear expired sessions", tasks.clear_sessions),
)


def housekeeping() -> dict[str, Declaration]:
    return {
        name: Declaration(name=name, timing=Every(every), runs=runs, task=task)
        for name, every, runs, task in _TASKS
        if name != SESSIONS or apps.is_installed("django.contrib.sessions")
    }


class MaintenanceService(Service):
    keeps_connection = False

    def __init__(self) -> None:
        super().__init__("housekeeper")
        self.tasks = housekeeping()

    def step(self) -> float:
        waits = [20.0]
        for declaration, row in self._rows():
            waits.append((row.next_run_at - clock.now()).total_seconds())
            if waits[-1] <= 0 and not self.stopping and _take(declaration, row):
                run(declaration, row.next_run_at)
        return min(waits)

    def run_round(self) -> None:
        """Run the chores to their end. Only the sessions wait for their time: they may be files."""
        for declaration, row in self._rows():
            now = clock.now()
            if (row.name != SESSIONS or row.next_run_at <= now) and _take(declaration, row):
                finish(declaration, min(row.next_run_at, now))

    def _rows(self) -> list[tuple[Declaration, Schedule]]:
        rows = rows_of(self.tasks, clock.now())
        return [(task, rows[name]) for name, task in self.tasks.items() if not rows[name].paused]


def _take(declaration: Declaration, row: Schedule) -> bool:
    """Of all who have read the same due time, one moves it on."""
    unchanged = Schedule.objects.filter(pk=row.pk, next_run_at=row.next_run_at, paused=False)
    following = declaration.timing.after(clock.now())
    return bool(unchanged.update(next_run_at=following, rule=declaration.rule))


def finish(declaration: Declaration, due: datetime) -> None:
    # A chore that never gets its lock must not keep a command from ending.
    for _ in range(MOST_TURNS):
        if not run(declaration, due):
            return


def run(declaration: Declaration, due: datetime) -> bool:
    """Run a chore for some seconds at most. If it has more to do, say so and make it due again."""
    assert declaration.task
    changes = {"last_due_at": due, "last_run_at": clock.now(), "outcome": "done", "error": ""}
    try:
        has_more = declaration.task()
    except Exception as error:
        if is_outage(error):
            raise
        if is_lock_error(error):
            Schedule.objects.filter(name=declaration.name).update(next_run_at=due)
            return True
        logger.exception("%s failed, and is tried again at its next time.", declaration.name)
        message = one_line(f"{type(error).__name__}: {error}", 1000)
        has_more, changes = False, changes | {"outcome": "failed", "error": message}
    if has_more:
        changes["next_run_at"] = clock.now()
    Schedule.objects.filter(name=declaration.name).update(**changes)
    return has_more
