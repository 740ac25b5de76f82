"""`jobs schedule`: init, status, run, pause, resume and timers."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from django.apps import apps
from django.core.management import CommandError

from django_jobs.events import catching_up
from django_jobs.management.subcommands.output import Options, Output, add, plural
from django_jobs.scheduler import controls, status
from django_jobs.scheduler.declarations import UnknownScheduleError
from django_jobs.scheduler.status import ScheduleStatus
from django_jobs.utils.durations import spell
from django_jobs.utils.text import did_you_mean

MOST_STORED = 20

STARTER = '''\
"""What runs at set times. Every worker reads this file when it starts."""

from datetime import timedelta  # noqa: F401

from django_jobs import schedule  # noqa: F401

# A job, every night:
# schedule("{label}-report", "{name}.jobs.build_report", daily_at="02:00")

# A job on Monday mornings, in a zone of its own and only in production:
# schedule(
#     "{label}-digest",
#     "{name}.jobs.send_digest",
#     cron="0 8 * * mon",
#     timezone="Europe/Amsterdam",
#     environments=["prod"],
# )

# A management command:
# schedule("{label}-check", command="check {label}", every=timedelta(minutes=15))
'''


def register(subparsers: Any) -> None:
    parser = add(subparsers, "schedule", None, "Work with schedules.")
    group = parser.add_subparsers(required=True, metavar="action")
    add(group, "init", init, "Write a starter schedules.py.").add_argument("app")
    add(group, "status", show, "Show the schedules. Exit 1 if one is in trouble.", reports=True)
    add(group, "run", run, "Run a schedule now.", reports=True).add_argument("name")
    add(group, "pause", pause, "Keep a schedule from running.").add_argument("name")
    add(group, "resume", resume, "Let a paused schedule run again.").add_argument("name")
    add(group, "timers", timers, "Set the timers that raw SQL or fixtures have left out.")


def init(out: Output, options: Options) -> None:
    known = {n.lower(): app for app in apps.get_app_configs() for n in (app.name, app.label)}
    wanted = options["app"].strip().strip("./").replace("/", ".").lower()
    if (app := known.get(wanted)) is None:
        near = did_you_mean(wanted, known)
        raise CommandError(f"There is no app {options['app']!r} in INSTALLED_APPS.{near}")
    path = Path(app.path, "schedules.py")
    if {"site-packages", "dist-packages"} & set(path.parts):
        raise CommandError(f"{app.name} is an installed package. Choose one of your own apps.")
    # A package called schedules would hide the new file.
    if (found := find_spec(f"{app.name}.schedules")) and found.origin:
        raise CommandError(f"{found.origin} exists already, and is left as it is.")
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(STARTER.format(label=app.label, name=app.name))
    except OSError as error:
        raise CommandError(f"Cannot write {path}: {error.strerror}.") from None
    out.line(f"Wrote {path}")


def show(out: Output, options: Options) -> None:
    summary = status.stored_summary()
    schedules = [*_some_stored(), *status.every_schedule()]
    schedules.sort(key=lambda schedule: (schedule.builtin, schedule.stored))
    out.report(schedules)
    out.table(
        ["Schedule", "When", "Last run", "Outcome", "Late by", "Next run"], map(_row, schedules)
    )
    troubled = [schedule for schedule in schedules if schedule.problem]
    notes = [f"{schedule.name}: {schedule.problem}" for schedule in troubled]
    if summary.total > sum(schedule.stored for schedule in schedules):
        counts = ", ".join(f"{n:,} {kind}" for kind, n in summary._asdict().items() if n)
        notes.append(f"Not all stored schedules are listed: {counts}.")
    if not status.is_running(schedules):
        notes.append('No scheduler is running. Start "manage.py runworker" or "runscheduler".')
    if notes:
        out.line("\n".join(["", *notes]))
    if troubled:
        raise CommandError(f"Late or failed: {plural(len(troubled), 'schedule')}.")


def run(out: Output, options: Options) -> None:
    name, job = _control(controls.run_now, options)
    if job is None and (after := status.of(name)).outcome == "failed":
        raise CommandError(f"{name} failed: {after.error}")
    out.report({"name": name, "job_id": job and job.pk})
    out.line(f"Enqueued {job}." if job else f"Ran {name}.")


def pause(out: Output, options: Options) -> None:
    name, is_changed = _control(controls.pause, options)
    out.line(f"Paused {name}." if is_changed else f"{name} was paused already.")


def resume(out: Output, options: Options) -> None:
    name, is_changed = _control(controls.resume, options)
    out.line(f"Resumed {name}." if is_changed else f"{name} was not paused.")


def timers(out: Output, options: Options) -> None:
    catching_up.scan_everything()
    out.line("Every record has the timers for its future moments.")


def _some_stored() -> list[ScheduleStatus]:
    """A few of each kind of trouble, and the first by name."""
    kinds = status.stored_by_kind()
    rows = [r for kind in ("late", "orphaned", "failed") for r in kinds[kind][: status.MOST_NAMED]]
    return status.of_stored([*rows, *kinds["total"].order_by("name")[:MOST_STORED]])


def _control(action: Callable[[str], Any], options: Options) -> tuple[str, Any]:
    try:
        return status.find(options["name"]).name, action(options["name"])
    except UnknownScheduleError as error:
        raise CommandError(error) from None


def _row(schedule: ScheduleStatus) -> list[object]:
    outcome = schedule.outcome or "never ran"
    if schedule.skipped:
        outcome += f", {schedule.skipped} skipped"
    lateness = schedule.overdue if schedule.overdue >= 1 else schedule.delay
    following = schedule.next_run_at or ("paused" if schedule.active else "not in this environment")
    late_by = lateness and spell(lateness)
    return [schedule.name, schedule.timing, schedule.last_run_at, outcome, late_by, following]
