"""A child's first moments. This is imported before Django is set up, so it imports no model."""

from __future__ import annotations

import faulthandler
import io
import multiprocessing
import os
import signal
import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import django
from django.conf import settings

from django_jobs.api import conf
from django_jobs.worker import logs
from django_jobs.worker.child.lifetime import IS_POSIX


@dataclass(frozen=True)
class Setup:
    """What a child must have in common with its supervisor, beyond the settings module."""

    flags: dict[str, Any]
    verbosity: int
    # A test runner changes these after the settings are read.
    database_names: dict[str, Any]


def main(setup: Setup, threads: int, memory: Any, inbox: Any, outbox: Any, stacks: Any) -> None:
    if IS_POSIX:
        _isolate(stacks.fileno())
    # A job's own Pool gets the platform's usual start method, not the one that made this process.
    multiprocessing.set_start_method(None, force=True)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    for alias, name in setup.database_names.items():
        settings.DATABASES[alias]["NAME"] = name
    django.setup()
    conf.use_flags(setup.flags)
    logs.configure(setup.verbosity)

    from django_jobs.worker.child.main import Child

    Child(memory, inbox, outbox).serve(threads)


def _isolate(stacks: int) -> None:
    import fcntl

    os.setsid()
    # systemd and Heroku signal every process, but stopping jobs is the supervisor's decision.
    # Subprocesses would inherit SIG_IGN, and a forked one must not keep the handler.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    # Both work without the GIL.
    faulthandler.enable(stacks)
    faulthandler.register(signal.SIGUSR2, stacks)

    # When the supervisor's end of this pipe closes, Linux kills our whole group, even if a job
    # holds the GIL. Elsewhere the child's watchdog thread does it.
    parent = multiprocessing.parent_process()
    if parent and hasattr(fcntl, "F_SETSIG"):
        with suppress(OSError):
            fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, -os.getpid())
            fcntl.fcntl(parent.sentinel, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, os.O_ASYNC)
