"""Whether anyone would notice that a task has started or succeeded.

Django connects a receiver of its own to both signals, so they are never without one. It logs a line
that Django's default logging drops unless DEBUG is on. Building the TaskResult and that line twice
would take as long as a task with one query.
"""

from __future__ import annotations

import logging

from django.conf import settings
from django.dispatch import Signal
from django.tasks import signals
from django.utils.log import RequireDebugTrue

from django_jobs.api import conf
from django_jobs.internals.objects import has_other_receiver

logger = logging.getLogger("django.tasks")

_DJANGOS = {
    signals.task_started: getattr(signals, "log_task_started", None),
    signals.task_finished: getattr(signals, "log_task_finished", None),
}


def is_heard(signal: Signal) -> bool:
    return has_other_receiver(signal, _DJANGOS[signal]) or _is_logged()


def _is_logged() -> bool:
    if not logger.isEnabledFor(logging.INFO):
        return False
    # Error trackers take their breadcrumbs from the records, without a handler.
    if conf.get().integrations.active():
        return True
    current: logging.Logger | None = logger
    while current:
        for handler in current.handlers:
            if handler.level <= logging.INFO and not _needs_debug(handler):
                return True
        current = current.parent if current.propagate else None
    return False


def _needs_debug(handler: logging.Handler) -> bool:
    return not settings.DEBUG and RequireDebugTrue in map(type, handler.filters)
