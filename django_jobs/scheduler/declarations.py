"""`schedule()`, and the schedules that this process knows."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, time, tzinfo
from inspect import signature
from typing import TYPE_CHECKING, Any, Literal

from django.apps import apps

from django_jobs.api import conf, registry
from django_jobs.api.calls import Call
from django_jobs.api.definitions import JobDefinition
from django_jobs.api.options import Duration
from django_jobs.scheduler import commands, timing
from django_jobs.utils.text import did_you_mean, digest

if TYPE_CHECKING:
    from django_jobs.models import Schedule

Target = JobDefinition[..., Any] | Call | str
CATCH_UP = ("once", "skip", "all")
# The names of maintenance tasks start with this.
HOUSEKEEPING = "housekeeping."


class UnknownScheduleError(LookupError):
    """No schedule has this name here."""


@dataclass(frozen=True, kw_only=True)
class Declaration:
    name: str
    timing: timing.Timing
    # What it runs, for people to read.
    runs: str
    target: Target = ""
    # A maintenance task, in place of a job. It returns whether it has more to do at once.
    task: Callable[[], bool] | None = None
    command: Sequence[str] = ()
    environments: frozenset[str] | None = None
    catch_up: str = "once"
    overlap: bool = False

    @property
    def is_active(self) -> bool:
        return self.environments is None or conf.get().environment in self.environments

    @property
    def rule(self) -> str:
        return digest(self.timing.rule)

    def call(self, due: datetime) -> Call:
        target = registry.get(self.target) if isinstance(self.target, str) else self.target
        call = target if isinstance(target, Call) else target.build((), {}, {})
        return call.with_envelope(**self.entries(due))

    def entries(self, due: datetime) -> dict[str, Any]:
        """What marks a job, in its envelope, as a run of this schedule."""
        return {"scheduled_for": due, "schedule": self.name}

    def next_run(
        self, row: Schedule, now: datetime, clear_until: datetime | None = None
    ) -> datetime:
        """When it is due. If its row follows another timing, at most one run is overdue.

        During a deploy, old and new code take the row from each other. Each then runs at its own
        times, and a time that they share runs once. `clear_until` is the latest moment at which
        the caller knew that nothing was due.
        """
        if row.rule == self.rule:
            due: datetime = row.next_run_at
            return due
        is_counting = row.rule and not row.paused
        since = clear_until or (min(now, row.next_run_at - timing.INSTANT) if is_counting else now)
        return self.timing.latest(self.timing.after(max(since, row.last_due_at or since)), now)


declared: dict[str, Declaration] = {}
# The name of each schedule that was refused, and why. The system checks report them.
refused: list[tuple[str, str]] = []


def schedule(
    name: str,
    job: Target | None = None,
    *,
    command: str | Sequence[str] | None = None,
    cron: str | None = None,
    daily_at: str | time | None = None,
    every: Duration | None = None,
    timezone: str | tzinfo | None = None,
    environments: str | Iterable[str] | None = None,
    catch_up: Literal["once", "skip", "all"] = "once",
    overlap: bool = False,
    **options: Any,
) -> None:
    """Run a job or a management command at set times. A command takes a job's `options` too."""
    if has_started():
        raise RuntimeError(
            f"schedule({name!r}, ...) came after start-up, so no worker would know of it. Move it "
            "to an app's schedules.py, or store it with Schedule.objects.set(...)."
        )
    try:
        key = clean_name(name)
        if key in declared:
            raise ValueError("Another schedule has the same name.")
        if key.startswith(HOUSEKEEPING):
            raise ValueError(f'Names that start with "{HOUSEKEEPING}" belong to django_jobs.')
        for option in options.keys() - (commands.OPTIONS if command is not None else set()):
            near = did_you_mean(option, [*signature(schedule).parameters, *commands.OPTIONS])
            if option in commands.OPTIONS:
                near = " Give it to the job's @job or using()."
            raise TypeError(f"It has no option {option!r}.{near}")
        when = timing.parse(cron, daily_at, every, timezone)
        if (job is None) == (command is None):
            raise TypeError("It needs either a job or command=.")
        argv = [] if command is None else commands.split(command)
        target = commands.define(key, argv, options) if argv else job
        if not isinstance(target, JobDefinition | Call | str):
            raise TypeError(f"It takes a job, its name or its prepare(...), not {job!r}.")
        declared[key] = Declaration(
            name=key,
            timing=when,
            runs=commands.shown(argv) or (target if isinstance(target, str) else target.name),
            target=target,
            command=argv,
            environments=_environments(environments),
            catch_up=clean_catch_up(catch_up),
            overlap=clean_overlap(overlap),
        )
    except (TypeError, ValueError) as error:
        refused.append((str(name), str(error)))


def has_started() -> bool:
    return apps.ready


def clean_name(value: object) -> str:
    # Lower case, because MySQL would take "Report" and "report" for one row.
    name = value.strip().lower() if isinstance(value, str) else ""
    if not re.fullmatch(r"[a-z0-9_][a-z0-9_.:-]{0,199}", name):
        raise ValueError('Its name comes first, in letters, digits and _.:-, like "daily-report".')
    return name


def clean_catch_up(value: object) -> str:
    if (policy := str(value).strip().lower()) not in CATCH_UP:
        raise ValueError(f'catch_up must be "once", "skip" or "all", not {value!r}.')
    return policy


def clean_overlap(value: object) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"overlap must be True or False, not {value!r}.")
    return value


def _environments(value: Any) -> frozenset[str] | None:
    if value is None:
        return None
    names = list(value.split(",") if isinstance(value, str) else value)
    if not names or not all(isinstance(name, str) and name.strip() for name in names):
        raise ValueError(f'environments must be names, like ["prod"], not {value!r}.')
    return frozenset(name.strip().lower() for name in names)
