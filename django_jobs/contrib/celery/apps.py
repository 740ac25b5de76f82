"""Finding the Celery apps that are on our broker, and their tasks."""

import logging
import threading
from typing import Any

from celery import _state, signals

from django_jobs.contrib.celery import is_ours

logger = logging.getLogger("django_jobs")

_importing = threading.RLock()


def ours() -> list[Any]:
    every_app = list(_state._get_active_apps())  # type: ignore[attr-defined]
    return [app for app in every_app if is_ours(app.conf.broker_write_url)]


def find_task(name: str) -> Any:
    """The task of this name or None. Task modules are imported only if it is not known yet."""
    for app in ours():
        if name not in app.tasks:
            try:
                import_tasks(app)
            except Exception:
                logger.exception("Could not import the modules of Celery's tasks.")
        if name in app.tasks:
            return app.tasks[name]
    return None


def import_tasks(app: Any) -> None:
    """Import what `autodiscover_tasks()`, `imports` and `include` name, once."""
    with _importing:
        if not app.loader.worker_initialized:
            # Celery would set Django up a second time and run its checks, maybe inside a request.
            for fixup in app._fixups:
                for sender in (app, None) if hasattr(fixup, "on_import_modules") else ():
                    signals.import_modules.disconnect(fixup.on_import_modules, sender=sender)
            app.loader.init_worker()


def task_or_stand_in(name: str) -> Any:
    """The task, or if this process lacks it, one that has the app's settings and result backend."""
    if task := find_task(name):
        return task
    app = ours()[0]
    stand_in: Any = type("UnknownTask", (app.Task,), {"name": name})
    stand_in.bind(app)
    return stand_in()
