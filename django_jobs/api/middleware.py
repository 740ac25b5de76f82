"""Code that the project puts around every job. Each method of a middleware is optional.

Middleware, contexts and integrations all become layers: context managers around an attempt, which
`within` enters in order. An integration is a middleware that is on while its SDK is set up.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from django.utils.module_loading import import_string

from django_jobs.api.method_checks import check_methods
from django_jobs.utils.text import did_you_mean

if TYPE_CHECKING:
    from django_jobs.api.current_job import CurrentJob

type Layer = Callable[[], AbstractContextManager[Any]]

# The methods that a middleware may have, each with its parameters.
METHODS = {"on_enqueue": ("call",), "around": ("job",), "on_start": (), "on_error": ("failure",)}

# For each integration, the module that a project has imported if it uses that SDK, and our class.
INTEGRATIONS = {
    "sentry": ("sentry_sdk", "django_jobs.contrib.sentry.Sentry"),
    "opentelemetry": ("opentelemetry.trace", "django_jobs.contrib.opentelemetry.OpenTelemetry"),
}

# Our own features add functions here, which are called like an `on_start`.
start_listeners: list[Callable[[], None]] = []
_started: list[tuple[int, Callable[[], None]]] = []
_starting = threading.RLock()


@dataclass(frozen=True, kw_only=True)
class Failure:
    """What `on_error` is given. Its texts and its exception have the job's secrets masked."""

    job_id: int
    name: str
    queue_name: str
    attempt: int
    meta: dict[str, Any]
    # In seconds.
    duration: float
    # The job has failed for good, and will not be retried.
    is_final: bool
    # The same for all failures of a kind, such as "KeyError in send" or "Timed out".
    cause: str
    message: str
    traceback: str
    # The class of what it raised, or "" if it raised nothing, as after a crash.
    exception_path: str
    # None if the failure is not reported by the process that ran the job.
    exception: BaseException | None


class Integrations:
    def __init__(self, names: Iterable[str]) -> None:
        self._paths: list[tuple[str, str]] = []
        for name in dict.fromkeys(names):
            if name not in INTEGRATIONS:
                near = did_you_mean(name, INTEGRATIONS)
                raise ValueError(f"There are {' and '.join(INTEGRATIONS)}, not {name!r}.{near}")
            self._paths.append(INTEGRATIONS[name])

    def active(self) -> Sequence[Any]:
        """Asked each time, since a project may set up an SDK after its first job was enqueued."""
        active = []
        for sdk, path in self._paths:
            if sys.modules.get(sdk) and (integration := _integration(path)).is_set_up():
                active.append(integration)
        return active


@cache
def _integration(path: str) -> Any:
    return import_string(path)()


@cache
def create(kind: Any) -> Any:
    """This process's instance of a class in MIDDLEWARE. Raises TypeError if it cannot work."""
    if not isinstance(kind, type):
        raise TypeError(f"{kind!r} is not a class.")
    if not any(hasattr(kind, name) for name in METHODS):
        near = next(filter(None, (did_you_mean(name, METHODS) for name in vars(kind))), "")
        raise TypeError(f"{kind.__name__} has none of the methods {', '.join(METHODS)}.{near}")
    instance = kind()
    check_methods(instance, METHODS)
    return instance


def start(middleware: Iterable[Any]) -> None:
    """Call each `on_start` that has not yet returned in this process."""
    with _starting:
        for on_start in (*start_listeners, *hooks(middleware, "on_start")):
            if (os.getpid(), on_start) not in _started:
                on_start()
                _started.append((os.getpid(), on_start))


def hooks(middleware: Iterable[Any], name: str) -> list[Callable[..., Any]]:
    return [getattr(one, name) for one in middleware if hasattr(one, name)]


def layers(middleware: Iterable[Any], job: CurrentJob) -> list[Layer]:
    return [partial(around, job) for around in hooks(middleware, "around")]


def within[R](layers: Sequence[Layer], work: Callable[[], R]) -> R:
    """Do the work as if in nested `with` blocks, except that none can swallow its exception."""
    if not layers:
        return work()
    manager = layers[0]()
    manager.__enter__()
    try:
        result = within(layers[1:], work)
    except BaseException as error:
        try:
            manager.__exit__(type(error), error, error.__traceback__)
        except BaseException as replacement:
            if as_raised(replacement) is not error:
                raise
        raise
    manager.__exit__(None, None, None)
    return result


def as_raised(error: BaseException) -> BaseException:
    """The exception that was raised, if `error` only says that it is frozen.

    `@contextmanager` assigns to the `__traceback__` of whatever passes through it. A frozen
    dataclass answers with an error of its own, which would hide the real one.
    """
    codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    for caller, called in pairwise(codes):
        is_assignment = caller.co_filename == contextlib.__file__ and "setattr" in called.co_name
        if is_assignment and error.__context__ is not None:
            return error.__context__
    return error
