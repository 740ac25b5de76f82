"""Running maintenance tasks. They are no jobs, so they need no slot and no queue.

Each task has a row among the schedules. Whichever process moves that row's due time on runs the
task, for a few seconds. A task with more to do makes itself due again, so it holds up no other.
"""

import logging
from collections.abc import Callable
from datetime import datetime

from django_jobs.db import clock
from django_jobs.db.errors import is_lock_error, is_outage
from django_jobs.engine.service import Service
from django_jobs.models import Schedule
from django_jobs.scheduler.declarations import HOUSEKEEPING, Declaration
from django_jobs.scheduler.service import rows_of
from django_jobs.scheduler.timing import Every
from django_jobs.utils.text import one_line

logger = logging.getLogger("django_jobs")

MOST_TURNS = 100

# In the order of a round, which is one run of all tasks by `--burst` or `--once`.
_registered: dict[str, Declaration] = {}
# The tasks that a round runs only when they are due.
_costly: set[str] = set()
# The tasks that every process runs, from its start on. Each other one is run by one process.
_everywhere: set[str] = set()


def register(
    name: str,
    every: float,
    runs: str,
    task: Callable[[], bool],
    *,
    is_costly: bool = False,
    is_everywhere: bool = False,
) -> None:
    """Add a task, which works for a few seconds at most and returns whether it has more to do."""
    name = HOUSEKEEPING + name
    _registered[name] = Declaration(name=name, timing=Every(every), runs=runs, task=task)
    if is_costly:
        _costly.add(name)
    if is_everywhere:
        _everywhere.add(name)


def housekeeping() -> dict[str, Declaration]:
    return dict(_registered)


class MaintenanceService(Service):
    keeps_connection = False

    def __init__(self) -> None:
        super().__init__("housekeeper")
        self.tasks = housekeeping()
        # When each of the tasks that run everywhere is next due in this process.
        self._due_here: dict[str, datetime] = {}
        self._unfinished: list[Declaration] = []

    def step(self) -> float:
        waits = [20.0]
        for declaration, row in self._rows():
            now, is_everywhere = clock.now(), row.name in _everywhere
            due = self._due_here.get(row.name, now) if is_everywhere else row.next_run_at
            waits.append((due - now).total_seconds())
            if due <= now and not self.stopping and (_take(declaration, row) or is_everywhere):
                has_more = run(declaration, due)
                self._due_here[row.name] = now if has_more else declaration.timing.after(now)
        return min(waits)

    def run_round(self, *, before_jobs: bool = False) -> None:
        """Run the tasks to their end. Only the costly ones wait for their time.

        With `before_jobs`, a task that runs everywhere gets one turn, and `finish_round` the rest.
        """
        for declaration, row in self._rows():
            now = clock.now()
            if (row.name in _costly and row.next_run_at > now) or not _take(declaration, row):
                continue
            if not (before_jobs and row.name in _everywhere):
                finish(declaration, min(row.next_run_at, now))
            elif run(declaration, now):
                self._unfinished.append(declaration)

    def finish_round(self, is_stopping: Callable[[], bool]) -> None:
        for declaration in self._unfinished:
            finish(declaration, clock.now(), is_stopping)

    def _rows(self) -> list[tuple[Declaration, Schedule]]:
        rows = rows_of(self.tasks, clock.now())
        return [(task, rows[name]) for name, task in self.tasks.items() if not rows[name].paused]


def _take(declaration: Declaration, row: Schedule) -> bool:
    """Move the task's due time on. Of all the processes that read the same one, one succeeds."""
    unchanged = Schedule.objects.filter(pk=row.pk, next_run_at=row.next_run_at, paused=False)
    following = declaration.timing.after(clock.now())
    return bool(unchanged.update(next_run_at=following, rule=declaration.rule))


def finish(declaration: Declaration, due: datetime, is_stopping: Callable[[], bool] = bool) -> None:
    # A task that never gets its lock must not keep a command from ending.
    for _ in range(MOST_TURNS):
        if is_stopping() or not run(declaration, due):
            return


def run(declaration: Declaration, due: datetime) -> bool:
    """Run a task for some seconds at most. If it has more to do, say so and make it due again."""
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
