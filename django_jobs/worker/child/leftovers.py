"""Undoing what a job has changed in its process, where that is cheap.

The check takes three system calls, and longer than a whole empty job of the benchmark. So a quick
job is not checked if it has called none of the functions that make such changes, and jobs of its
name have never made one. That misses a first change that a C library makes by itself, or that goes
through a reference which `interception` cannot replace, such as a `partial` made at import.
"""

import asyncio
import logging
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from operator import call
from typing import Any

from django_jobs.worker.child import interception
from django_jobs.worker.child.streams import Streams
from django_jobs.worker.signals import STOP_SIGNALS

# In nanoseconds: a job that takes longer is always checked.
QUICK = 1_000_000

# The functions of `signal` call these, and convert to enums, which takes longer than the check.
_signal = import_module("_signal")
# By module, the built-in functions that change what we restore. Windows lacks some.
_SETTERS = {
    os: ("chdir", "fchdir", "umask"),
    _signal: ("alarm", "setitimer", "signal"),
    socket: ("setdefaulttimeout",),
    sys: ("setrecursionlimit",),
}


class Leftovers:
    def __init__(self) -> None:
        # The names of the jobs that need no check, and of those that have ever changed anything.
        self._harmless: set[str] = set()
        self._harmful: set[str] = set()
        self._readers, self._writers = zip(*_settings(), strict=True)
        self._usual = list(map(call, self._readers))
        self.streams = Streams()
        self._logging = logging.root.manager
        self._disabled = self._logging.disable
        self._umask = os.umask(0o077)
        os.umask(self._umask)
        # These two are kept from before they are watched, so that the check does not set it off.
        self._set_umask = os.umask
        # A timer that runs already is the project's own, such as a profiler's.
        may_cancel = hasattr(signal, "alarm") and not any(signal.getitimer(signal.ITIMER_REAL))
        self._set_alarm = signal.alarm if may_cancel else None
        # By name, what the environment variables that a job has changed were before.
        self._environment: dict[str, str | None] = {}
        interception.watch_environment(self._environment, on_change=self._harmless.clear)
        setters = [vars(module).get(name) for module, names in _SETTERS.items() for name in names]
        interception.watch_calls(filter(None, setters), on_call=self._harmless.clear)

    def are_possible(self, job_name: str, took: int) -> bool:
        return (
            took > QUICK
            or job_name not in self._harmless
            or (sys.stdin, sys.stdout, sys.stderr) != self.streams.usual
            or self._logging.disable != self._disabled
            or asyncio._get_running_loop() is not None
        )

    def undo(self, job_name: str) -> None:
        """Call this only while no job runs, since they may rely on a change for the moment."""
        values = list(map(call, self._readers))
        if has_changed := values != self._usual or bool(self._environment):
            self._restore(values)
        had_alarm = self._set_alarm and self._set_alarm(0)
        if self._set_umask(self._umask) != self._umask or had_alarm or has_changed:
            self._harmful.add(job_name)
            self._harmless.discard(job_name)
        elif job_name not in self._harmful:
            self._harmless.add(job_name)

    def _restore(self, values: list[Any]) -> None:
        for write, value, usual in zip(self._writers, values, self._usual, strict=True):
            if value != usual:
                # A directory may be gone, and only the main thread may set a signal's handler.
                with suppress(OSError, ValueError):
                    write(usual)
        for variable in list(self._environment.items()):
            _set_variable(*variable)
        self._environment.clear()


def _settings() -> list[tuple[Callable[[], Any], Callable[[Any], object]]]:
    """How to read and how to write each. The signals are those that a worker relies on."""
    signals = [*STOP_SIGNALS, *([signal.SIGUSR1] if hasattr(signal, "SIGUSR1") else [])]
    return [
        (_directory, os.chdir),
        (socket.getdefaulttimeout, socket.setdefaulttimeout),
        (sys.getrecursionlimit, sys.setrecursionlimit),
        (partial(getattr, logging.root.manager, "disable"), logging.disable),
        *((partial(_signal.getsignal, n), partial(signal.signal, n)) for n in signals),
    ]


def _directory() -> str:
    try:
        return os.getcwd()
    except OSError:
        return ""


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
    if name == "TZ" and hasattr(time, "tzset"):
        time.tzset()
