"""What is connected when Django starts, and what is checked."""

import os
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from celery import signals
from django.core import checks
from kombu.transport import TRANSPORT_ALIASES

from django_jobs.api import middleware, registry
from django_jobs.contrib.celery import SCHEME, TRANSPORT, apps, is_ours, is_requested, migrating
from django_jobs.engine import hooks
from django_jobs.utils.project import settings_package

NO_CELERY_WORKER = (
    f'"celery worker" cannot consume from {SCHEME}://. Run "manage.py runworker" instead.'
)
NO_RPC = f"The result backend rpc:// needs an AMQP broker, and cannot work on {SCHEME}://."
_DEFINITIONS = f"{__package__}.definitions"


@cache
def connect() -> None:
    TRANSPORT_ALIASES[SCHEME] = TRANSPORT
    if is_requested() and not apps.ours():
        _import_project_app()
    registry.adopters.append(_adopt)
    hooks.follow_up_finders.append(_find_follow_up)
    middleware.start_listeners.append(_start_process)
    signals.worker_init.connect(_refuse_worker)
    checks.register(check, "django_jobs")
    migrating.connect()


def check(**kwargs: Any) -> list[checks.CheckMessage]:
    return list(_problems())


def _problems() -> Iterator[checks.CheckMessage]:
    # The variable overrides the setting, which is how a worker drains the old broker.
    if is_requested() and not apps.ours() and "CELERY_BROKER_URL" not in os.environ:
        yield checks.Warning(
            f'CELERY_BROKER_URL is "{SCHEME}://", but no Celery app has read that setting.',
            hint='Call app.config_from_object("django.conf:settings", namespace="CELERY"), and '
            "import the app in your project's __init__.py.",
            id="django_jobs.W060",
        )
    for app in apps.ours():
        if str(app.conf.result_backend).startswith("rpc"):
            hint = 'Use another, such as "django-db" of django-celery-results.'
            yield checks.Error(NO_RPC, hint, id="django_jobs.E061")


def _import_project_app() -> None:
    """Import `proj/celery.py`, as `celery -A proj` would if `proj/__init__.py` does not."""
    package = settings_package()
    is_package = package and hasattr(import_module(package), "__path__")
    if is_package and find_spec(f"{package}.celery"):
        import_module(f"{package}.celery")


# The next three import the rest of this package only for an app that is on our broker.


def _adopt(name: str) -> None:
    if task := apps.find_task(name):
        import_module(_DEFINITIONS).define(task)


def _find_follow_up(name: str) -> hooks.FollowUp | None:
    # A name that this process does not know may be that of a task which was sent by name.
    is_job = (definition := registry.find(name)) and type(definition).__module__ != _DEFINITIONS
    if not is_job and apps.ours():
        follow_up: hooks.FollowUp = import_module(f"{__package__}.endings").follow_up
        return follow_up
    return None


def _start_process() -> None:
    for app in apps.ours():
        import_module(f"{__package__}.process").start(app)


def _refuse_worker(sender: Any, **kwargs: Any) -> None:
    if is_ours(sender.app.conf.broker_read_url):
        # Celery logs an Exception from a receiver, and goes on.
        raise SystemExit(NO_CELERY_WORKER)
