"""System checks for the settings, the jobs and Django itself."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from django.conf import settings
from django.core import checks
from django.core.management import get_commands
from django.utils.module_loading import import_string

from django_jobs.api import conf, registry
from django_jobs.api.layout import check_layout
from django_jobs.drivers.checks import check_drivers
from django_jobs.events.checks import check_events
from django_jobs.exceptions import UnknownJobError
from django_jobs.internals.checks import check_internals
from django_jobs.scheduler.checks import check_schedules
from django_jobs.utils.project import globals_of


@checks.register("django_jobs")
def check_all(app_configs: Any = None, **kwargs: Any) -> list[checks.CheckMessage]:
    if problems := conf.read()[1]:
        # Every other check reads the settings.
        return [checks.Error(message, hint, id="django_jobs.E001") for message, hint in problems]
    return [
        *_check_jobs(),
        *_check_limits(),
        *_check_command(),
        *_check_mail(),
        *check_drivers(),
        *check_schedules(),
        *check_events(app_configs, **kwargs),
        *check_layout(),
        *check_internals(),
    ]


def _check_jobs() -> Iterator[checks.CheckMessage]:
    for definition in dict.fromkeys(registry.definitions.values()):
        module, _, attribute = definition.path.rpartition(".")
        outer = globals_of(module).get(attribute)
        while not hasattr(outer, "prepare") and (outer := getattr(outer, "__wrapped__", None)):
            if outer is definition:
                message = "A decorator stands above its @job, and workers would run it without."
                hint = "Move @job to the top."
                yield checks.Error(message, hint, definition.name, id="django_jobs.E004")
        yield from _check_hooks(definition.given, definition.name)
    yield from _check_hooks(conf.get().defaults, 'DJANGO_JOBS["DEFAULTS"]')


def _check_hooks(options: dict[str, Any], owner: str) -> Iterator[checks.CheckMessage]:
    for option, which in (("on_failure", "failed"), ("on_end", "ended")):
        try:
            if name := options.get(option):
                registry.get(name).check_arguments([None], {})
        except (UnknownJobError, TypeError) as error:
            hint = f"It must be a job that takes the {which} Job as its one argument."
            message = f"Its {option} cannot be used. {error}"
            yield checks.Error(message, hint, owner, id="django_jobs.E002")


def _check_limits() -> Iterator[checks.CheckMessage]:
    seen: dict[str, Any] = {}
    for definition in dict.fromkeys(registry.definitions.values()):
        if limit := definition.options.limit:
            first = seen.setdefault(limit.pattern, limit)
            if any(
                getattr(first, n) != getattr(limit, n)
                for n in ("concurrency", "starts", "period", "breaker")
            ):
                message = f"{limit!r} disagrees with {first!r}, which can have the same name."
                hint = "Share one Limit between the jobs, or give them different names."
                yield checks.Error(message, hint, definition.name, id="django_jobs.E003")


def _check_mail() -> list[checks.CheckMessage]:
    """Build each backend that really sends, which opens no connection."""
    with warnings.catch_warnings():
        # Django warns of the settings from before MAILERS, and we only look at them.
        warnings.simplefilter("ignore")
        aliases = _queueing_mailers()
        if not aliases and conf.get().email_backend == conf.Settings.email_backend:
            return []
        # Importing it defines a job, which a project that queues no mail should not have.
        from django_jobs.mail.delivery import Route

        try:
            Route(None, {}).check()
            for alias in aliases:
                Route(alias, {}).backend()
        except Exception as error:
            message = "The backend that sends queued mail and alerts cannot be built."
            return [checks.Error(message, str(error), id="django_jobs.E005")]
    return []


def _queueing_mailers() -> list[str | None]:
    """The names of the MAILERS that have our backend. None stands for EMAIL_BACKEND."""
    mailers = getattr(settings, "MAILERS", None)
    if mailers is not None:
        paths = {alias: mailer.get("BACKEND") for alias, mailer in mailers.items()}
    else:
        paths = {None: settings.EMAIL_BACKEND}
    aliases = []
    for alias, path in paths.items():
        # What is wrong with any other backend is not for us to report.
        with suppress(Exception):
            if hasattr(import_string(path), "direct_backend"):
                aliases.append(alias)
    return aliases


def _check_command() -> Iterator[checks.CheckMessage]:
    if (owner := get_commands().get("runworker", "django_jobs")) != "django_jobs":
        yield checks.Warning(
            f'"manage.py runworker" is the command of {owner}, and runs no jobs.',
            hint='Start the worker with "manage.py jobs worker".',
            id="django_jobs.W001",
        )
