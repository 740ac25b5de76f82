"""`schedule()`, and the schedules that this process knows."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, time, tzinfo
from inspect import signature
from typing import Any, Literal

from django.conf import settings

from django_jobs.api import conf, registry
from django_jobs.api.calls import Call
from django_jobs.api.definitions import JobDefinition
from django_jobs.api.options import Duration
from django_jobs.scheduler import commands, timing
from django_jobs.utils.text import did_you_mean, digest

Target = JobDefinition[..., Any] | Call | str
CATCH_UP = ("once", "skip", "all")


class UnknownScheduleError(LookupError):
    """No schedule has this name here."""


@dataclass(frozen=True, kw_only=True)
class Declaration:
    name: str
    timing: timing.Timing
    # What it runs, for people to read.
    runs: str
    # Housekeeping has a chore in place of a job. It returns whether it has more to do at once.
    target: Target = ""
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
        return call.with_envelope(scheduled_for=due)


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
    try:
        key = _name(name)
        if (policy := str(catch_up).strip().lower()) not in CATCH_UP:
            raise ValueError(f'catch_up must be "once", "skip" or "all", not {catch_up!r}.')
        if not isinstance(overlap, bool):
            raise TypeError(f"overlap must be True or False, not {overlap!r}.")
        for option in options.keys() - (commands.OPTIONS if command is not None else set()):
            near = did_you_mean(option, [*signature(schedule).parameters, *commands.OPTIONS])
            if option in commands.OPTIONS:
                near = " Give it to the job's @job or using()."
            raise TypeError(f"It has no option {option!r}.{near}")
        when = _timing(cron, daily_at, every, timezone)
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
            catch_up=policy,
            overlap=overlap,
        )
    except (TypeError, ValueError) as error:
        refused.append((str(name), str(error)))


def _name(value: object) -> str:
    # Lower case, because MySQL would take "Report" and "report" for one row.
    name = value.strip().lower() if isinstance(value, str) else ""
    if not re.fullmatch(r"[a-z0-9_][a-z0-9_.:-]{0,199}", name):
        raise ValueError('Its name comes first, in letters, digits and _.:-, like "daily-report".')
    if name in declared:
        raise ValueError("Another schedule has the same name.")
    if name.startswith("housekeeping."):
        raise ValueError('Names that start with "housekeeping." belong to django_jobs.')
    return name


def _timing(cron: object, daily_at: object, every: object, timezone: object) -> timing.Timing:
    if [cron, daily_at, every].count(None) != 2:
        raise TypeError("It needs exactly one of cron=, daily_at= and every=.")
    zone = timing.zone_of(timezone or settings.TIME_ZONE)
    if every is not None:
        return timing.Every(every, zone)
    return timing.daily_at(daily_at, zone) if cron is None else timing.Cron(cron, zone)


def _environments(value: Any) -> frozenset[str] | None:
    if value is None:
        return None
    names = list(value.split(",") if isinstance(value, str) else value)
    if not names or not all(isinstance(name, str) and name.strip() for name in names):
        raise ValueError(f'environments must be names, like ["prod"], not {value!r}.')
    return frozenset(name.strip().lower() for name in names)
