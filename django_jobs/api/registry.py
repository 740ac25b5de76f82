"""Finding a job by its name, without ever importing code from outside the project."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from django.apps import apps

from django_jobs.api import conf
from django_jobs.api.options import Options
from django_jobs.exceptions import UnknownJobError
from django_jobs.utils.project import globals_of as globals_of
from django_jobs.utils.project import in_project as in_project
from django_jobs.utils.text import did_you_mean

if TYPE_CHECKING:
    from django_jobs.api.definitions import JobDefinition

logger = logging.getLogger("django_jobs")

definitions: dict[str, JobDefinition[..., Any]] = {}
# Each is given a name that no job has, and may define one from code that is already imported.
adopters: list[Callable[[str], None]] = []
_tried_modules: set[str] = set()


def register(definition: JobDefinition[..., Any], names: list[str]) -> None:
    # A path that comes twice is a module being reloaded, unless several functions can have it.
    shared = not apps.ready and ("<" in definition.path or inspect.ismethod(definition.function))
    for name in names:
        if name in definitions and (shared or definitions[name].path != definition.path):
            hint = " Give each job its own name=, or use functools.wraps." if shared else ""
            owner = definitions[name].path
            raise ValueError(f'The name "{name}" already belongs to {owner}.{hint}')
    definitions.update(dict.fromkeys(names, definition))


def find(name: str) -> JobDefinition[..., Any] | None:
    if name not in definitions:
        module = name.rpartition(".")[0]
        if module not in _tried_modules and in_project(module):
            try:
                import_module(module)
            except (Exception, SystemExit) as error:
                missing = error.name if isinstance(error, ModuleNotFoundError) else None
                if not f"{module}.".startswith(f"{missing}."):
                    logger.exception("Could not import %s to find a job.", module)
            _tried_modules.add(module)
        for adopt in adopters:
            adopt(name)
    return definitions.get(name)


def get(name: str) -> JobDefinition[..., Any]:
    if (definition := find(name.strip())) is None:
        raise UnknownJobError(f"There is no job called {name!r}.{did_you_mean(name, definitions)}")
    return definition


def options_of(name: str) -> Options:
    """A job's options, or the usual ones if this process does not know it."""
    definition = find(name)
    return definition.options if definition else Options()


def attempt_number(name: str, attempts: int, earlier_attempts: int) -> int:
    """How many attempts a report of this job's failure speaks of."""
    definition = definitions.get(name)
    return attempts + (earlier_attempts if definition and definition.counts_own_retries else 0)


def queue_names() -> set[str]:
    """The default queue, and those that the settings or a job name."""
    config = conf.get()
    names = {definition.options.queue_name for definition in list(definitions.values())}
    return names | {"default", *config.queues, *config.routes.values()}


def is_foreign(name: str) -> bool:
    """Whether the name points at code that no deploy will turn into a job, like `os.system`."""
    module, _, attribute = name.rpartition(".")
    return attribute in globals_of(module) and not in_project(module)


def has_one_attempt(name: str) -> bool:
    return options_of(name).max_attempts == 1
