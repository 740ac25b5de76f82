"""A backend for django.tasks: a task is a job that has the task's dotted path as its name.

Django loads it at the first `@task`, which may come before any model can be imported.
"""

from __future__ import annotations

from typing import Any

from django.tasks import Task, TaskResult, task_backends
from django.tasks.backends.base import BaseTaskBackend

from django_jobs.api import registry
from django_jobs.backend.tasks import JobTask, define


class JobsBackend(BaseTaskBackend):
    task_class = JobTask
    supports_defer = supports_async_task = supports_get_result = supports_priority = True

    def validate_task(self, task: Task[..., Any]) -> None:
        super().validate_task(task)
        define(task)

    def enqueue(self, task: Task[..., Any], args: Any, kwargs: Any) -> Any:
        from django_jobs.backend import results

        self.validate_task(task)
        return results.enqueue(type(self), task, args, kwargs)

    def get_result(self, result_id: str) -> TaskResult[..., Any]:
        from django_jobs.backend import results

        return results.load(result_id)


def _adopt(name: str) -> None:
    """Define a task that belongs to another backend, which `using(backend=...)` may send to us."""
    module, _, attribute = name.rpartition(".")
    task = registry.globals_of(module).get(attribute)
    if isinstance(task, Task) and any(isinstance(b, JobsBackend) for b in task_backends.all()):
        define(task)


registry.adopters.append(_adopt)
