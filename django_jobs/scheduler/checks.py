"""System checks for schedules."""

from collections.abc import Iterator
from datetime import UTC, datetime

from django.core import checks
from django.core.management import get_commands

from django_jobs.api import conf
from django_jobs.scheduler import declarations
from django_jobs.utils.text import did_you_mean


def check_schedules() -> Iterator[checks.CheckMessage]:
    for name, reason in declarations.refused:
        yield _error(name, reason, "E201")
    for name, declaration in declarations.declared.items():
        try:
            declaration.call(datetime.now(UTC))
        except LookupError as error:
            yield _error(name, str(error), "E202")
        except (TypeError, ValueError) as error:
            yield _error(name, str(error), "E202", "Give it arguments with my_job.prepare(...).")
        if declaration.environments and not conf.get().environment:
            hint = 'Set DJANGO_JOBS["ENVIRONMENT"], or the variable JOBS_ENVIRONMENT.'
            yield _error(name, "It names environments, and this one has no name.", "E204", hint)
        # A command may belong to an app that only the schedule's own environments install.
        for command in declaration.command[:1] if declaration.is_active else ():
            if command not in (known := get_commands()):
                reason = f"There is no command {command!r}.{did_you_mean(command, known)}"
                yield _error(name, reason, "E203")


def _error(name: str, reason: str, code: str, hint: str | None = None) -> checks.Error:
    message = f"The schedule {name!r} cannot run. {reason}"
    return checks.Error(message, hint, id=f"django_jobs.{code}")
