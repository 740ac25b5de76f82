"""The job definition behind a task."""

from __future__ import annotations

import functools
import inspect
import sys
from dataclasses import field, make_dataclass
from types import ModuleType
from typing import Any, cast

from django.tasks import Task
from django.tasks.exceptions import InvalidTask

from django_jobs.api import registry
from django_jobs.api.definitions import JobDefinition
from django_jobs.api.options import GivenOptions

_OPTIONS = [name for name in GivenOptions.__annotations__ if not hasattr(Task, name)]
_ASKS_FOR_RETRIES = {"max_attempts", "backoff", "give_up_on", "retry_on"}

# `...` stands for an option that is not given, since None is a value of some.
JobTask = make_dataclass(
    "JobTask",
    [(name, Any, field(default=..., compare=False, repr=False)) for name in _OPTIONS],
    bases=(Task,),
    frozen=True,
    kw_only=True,
)


class TaskDefinition(JobDefinition[..., Any]):
    def __init__(self, task: Task[..., Any]) -> None:
        self.task = task
        given = _options_of(task)
        if not given.keys() & _ASKS_FOR_RETRIES:
            given["max_attempts"] = 1
        if task.queue_name != "default":
            given["queue_name"] = task.queue_name
        if task.priority:
            given["priority"] = int(task.priority)

        def run(*args: Any, **kwargs: Any) -> Any:
            return _running().Run(self).call(args, kwargs)

        async def run_async(*args: Any, **kwargs: Any) -> Any:
            return await _running().Run(self).acall(args, kwargs)

        if inspect.isgeneratorfunction(task.func) or inspect.isasyncgenfunction(task.func):
            raise TypeError(f"{task.module_path}: calling a generator runs none of its code.")
        function: Any = run_async if inspect.iscoroutinefunction(task.func) else run
        functools.update_wrapper(function, task.func, updated=())
        super().__init__(function, cast(GivenOptions, given))
        parameters = list(self.signature.parameters.values())
        self.signature = self.signature.replace(parameters=parameters[task.takes_context :])

    def check_arguments(self, args: Any, kwargs: dict[str, Any]) -> None:
        # A decorator may supply some of the arguments, and Django allows that.
        if not hasattr(self.task.func, "__wrapped__"):
            super().check_arguments(args, kwargs)


def define(task: Task[..., Any]) -> TaskDefinition:
    """The one definition that a task shares with its variants from `using()`."""
    known = registry.definitions.get(task.module_path)
    if isinstance(known, TaskDefinition) and known.task.func is task.func:
        if _options_of(task) != _options_of(known.task):
            raise InvalidTask(f"{task.module_path} is already a task with other options.")
        return known
    declared = getattr(sys.modules.get(task.func.__module__), task.name, None)
    is_variant = isinstance(declared, Task) and declared.func is task.func
    try:
        return TaskDefinition(cast("Task[..., Any]", declared) if is_variant else task)
    except (TypeError, ValueError) as error:
        raise InvalidTask(error) from None


@functools.cache
def _running() -> ModuleType:
    """Imported late, because tasks are defined before any model can be imported."""
    from django_jobs.backend import running

    return running


def _options_of(task: Task[..., Any]) -> dict[str, Any]:
    return {name: value for name in _OPTIONS if (value := getattr(task, name, ...)) is not ...}
