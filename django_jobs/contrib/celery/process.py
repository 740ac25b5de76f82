"""Making a process ready to run tasks, as Celery's own pool does with each of its own."""

import atexit
import inspect
import logging
import os
import socket
import threading
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, wraps
from typing import Any

from celery import _state, result, signals
from celery.app import trace
from kombu.serialization import prepare_accept_content

from django_jobs.api import conf, current_job
from django_jobs.contrib.celery import apps
from django_jobs.engine.running_job import RunningJob
from django_jobs.exceptions import Stopped

logger = logging.getLogger("django_jobs")

HOSTNAME = f"celery@{socket.gethostname()}"
# These belong to the main process of `celery worker`, for which there is no counterpart.
_SIGNALS_NOT_SENT = """celeryd_init celeryd_after_setup worker_init worker_ready worker_shutdown
    worker_shutting_down task_received task_rejected task_unknown heartbeat_sent setup_logging
    after_setup_logger after_setup_task_logger"""

_trace: Any = trace
_started: set[Any] = set()
_starting = threading.RLock()


class _Unlogged(_trace.TraceInfo):  # type: ignore[misc]
    """The job's failure is logged once, by the worker, and with its secrets masked."""

    def _log_error(self, *args: Any) -> None:
        pass


@dataclass(frozen=True)
class Tracer:
    call: Any
    accept: Any


def start(app: Any) -> None:
    with _starting:
        if app in _started:
            return
        apps.import_tasks(app)
        _trace.setup_worker_optimizations(app, HOSTNAME)
        app.loader.init_worker_process()
        _started.add(app)
        _show_warnings()
        for unused in _unused(app):
            logger.warning("%s has no effect under runworker.", unused)
        if len(_started) == 1:
            _keep_waits_apart()
            signals.worker_process_init.send(sender=None)
            atexit.register(_shut_down, os.getpid())


@cache
def tracer(task: Any) -> Tracer:
    """Celery's function that runs this task with its signals, callbacks and result backend."""
    app = task.app
    start(app)
    # Sentry's integration for Celery would send a second event for a failure, with its secrets.
    # It skips a task that has this flag, and unwrapping takes away the scope that it would add.
    is_ours = any(type(one).__name__ == "Sentry" for one in conf.get().integrations.active())
    if is_ours:
        task._sentry_is_patched = True
    task.run = _ends_when_stopped(task.run)
    call = _trace.build_tracer(task.name, task, app.loader, HOSTNAME, Info=_Unlogged, app=app)
    accept = prepare_accept_content(app.conf.accept_content)
    return Tracer(inspect.unwrap(call) if is_ours else call, accept)


def _ends_when_stopped(run: Callable[..., Any]) -> Callable[..., Any]:
    """Celery would have killed the task, so a bare `except` in it must not lead to a success."""

    @wraps(run)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        try:
            value = run(*args, **kwargs)
        except Exception:
            _raise_if_stopped()
            raise
        _raise_if_stopped()
        return value

    return guarded


def _raise_if_stopped() -> None:
    if isinstance(job := current_job.running.get(), RunningJob) and job.stop_reason:
        raise Stopped(job.stop_reason.error)


def _keep_waits_apart() -> None:
    """Celery keeps whether `get()` is forbidden in a global, which our threads would share.

    A chord allows it while it gathers its results, and would fail if another task started then.
    """
    is_forbidden = ContextVar("django_jobs.celery.forbids_waits", default=False)

    class Flag:
        def __bool__(self) -> bool:
            return is_forbidden.get()

    vars(_state).update(_task_join_will_block=Flag())
    vars(result).update(
        task_join_will_block=is_forbidden.get, _set_task_join_will_block=is_forbidden.set
    )


def _shut_down(pid: int) -> None:
    if pid == os.getpid():
        signals.worker_process_shutdown.send(sender=None, pid=pid, exitcode=0)


def _show_warnings() -> None:
    """Celery silences its loggers, those of tasks too, until its worker gives them a handler."""
    celery_logger = logging.getLogger("celery")
    handlers = [*celery_logger.handlers, *logging.getLogger().handlers]
    if logging.lastResort and all(isinstance(one, logging.NullHandler) for one in handlers):
        celery_logger.addHandler(logging.lastResort)


def _unused(app: Any) -> Iterator[str]:
    """What the project has set up that only Celery's own worker would act on."""
    for name in _SIGNALS_NOT_SENT.split():
        for _, receiver in getattr(signals, name).receivers:
            function = receiver() if isinstance(receiver, weakref.ref) else receiver
            module = str(getattr(function, "__module__", "celery"))
            if module.partition(".")[0] not in ("celery", "django_jobs", "sentry_sdk"):
                yield f"The receiver of Celery's signal {name} in {module}"
    for task in app.tasks.values():
        for name in ("Request", "Strategy"):
            if not str(getattr(task, name)).startswith("celery.worker."):
                yield f"The {name} class of the task {task.name}"
    for name in ("worker_max_tasks_per_child", "worker_max_memory_per_child", "worker_concurrency"):
        if app.conf.get(name):
            yield f"Celery's setting {name}, for which the command has an option,"
    for name in ("worker_send_task_events", "task_send_sent_event"):
        if app.conf.get(name):
            yield f"Celery's setting {name}"
