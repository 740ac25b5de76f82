"""The job definition behind a task: Celery's options, in our terms."""

import threading
from contextlib import suppress
from fractions import Fraction
from typing import Any

from celery.utils.time import rate

from django_jobs.api import conf, registry
from django_jobs.api.calls import Call
from django_jobs.api.definitions import JobDefinition
from django_jobs.api.limits import Limit
from django_jobs.api.options import GivenOptions, Options, clean_queue_name
from django_jobs.contrib.celery import running
from django_jobs.contrib.celery.messages import ENTRY
from django_jobs.utils.signatures import signature_of

_defining = threading.Lock()


class CeleryDefinition(JobDefinition[..., Any]):
    counts_own_retries = True

    def __init__(self, task: Any) -> None:
        def run(*args: Any, **kwargs: Any) -> str | None:
            return running.run(task, args, kwargs)

        super().__init__(run, _options(task))
        self.task, self.loaded_at_startup = task, True
        with suppress(TypeError, ValueError):
            self.signature, self.declared = signature_of(task.run), task.run

    def build(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        captured: dict[str, Any],
        trail: tuple[str, ...] = (),
        *,
        entries: dict[str, Any] | None = None,
    ) -> Call:
        """A call by name, such as a schedule's, is checked and routed as `delay()` would do it."""
        call = super().build(args, kwargs, captured, trail, entries=entries)
        if ENTRY in (entries or {}):
            return call
        if self.task.typing:
            super().check_arguments(args, kwargs)
        if not ("queue_name" in self._overrides or conf.get().route(self.name)):
            call.queue_name = _queue_of(self.task, args, kwargs)
        return call

    def check_arguments(self, args: Any, kwargs: dict[str, Any]) -> None:
        """For a message, Celery does that, unless the task has `typing=False`."""

    def named(self, args: Any, kwargs: dict[str, Any], *, defaults: bool = False) -> dict[str, Any]:
        # Defaults are asked for to fill a template, and a task's limit has a fixed name.
        return {} if defaults else super().named(args, kwargs)


def define(task: Any) -> None:
    with _defining:
        if task.name not in registry.definitions:
            CeleryDefinition(task)


def _queue_of(task: Any, args: Any, kwargs: dict[str, Any]) -> str:
    own = {"queue": getattr(task, "queue", None)}
    queue = task.app.amqp.router.route(own, task.name, args, kwargs, task).get("queue")
    name = queue.name if queue else task.app.conf.task_default_queue
    return clean_queue_name(name, "A Celery queue's name")


def _options(task: Any) -> GivenOptions:
    """These are all given, so that the project's DEFAULTS do not change how a task behaves."""
    reruns = task.acks_late or task.retry_on_worker_lost
    options: GivenOptions = {
        "name": task.name,
        # Only a crash uses one of these up. Retries are Celery's affair, and are refunded.
        "max_attempts": Options().max_attempts if reruns else 1,
        "retry_on": (),
        "backoff": 0,
        # A call may have its own time limit, so each attempt sets that as it starts.
        "timeout": None,
        "expires": None,
        "atomic": False,
    }
    if (per_second := rate(task.rate_limit)) and not task.app.conf.worker_disable_rate_limits:
        # In its lowest terms, since Celery spreads the starts out: "10/m" is one in six seconds.
        starts = Fraction(per_second).limit_denominator(86400)
        name = f"celery:{task.name}".replace("{", "(").replace("}", ")")
        options["limit"] = Limit(name, rate=f"{starts.numerator}/{starts.denominator}s")
    return options
