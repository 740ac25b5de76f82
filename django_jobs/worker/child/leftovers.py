"""Undoing what a job has changed in its process, where that is cheap.

The check takes a few system calls, which is half the time of an empty job. So it is left out after
a job that returned at once, if jobs of its name have never changed anything.
"""

from __future__ import annotations

import logging
import os
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from operator import call
from typing import Any

from django_jobs.worker.signals import STOP_SIGNALS

# In nanoseconds: a job that takes longer is always followed by the check.
AT_ONCE = 100_000

# `signal.getsignal` is this and a conversion to an enum, which takes longer than the whole check.
_getsignal = import_module("_signal").getsignal


class Leftovers:
    def __init__(self) -> None:
        # The names of the jobs that have been checked, and have never changed anything.
        self.harmless: set[str] = set()
        self._harmful: set[str] = set()
        self._readers, self._writers = zip(*_settings(), strict=True)
        self._usual = list(map(call, self._readers))
        self._umask = os.umask(0o077)
        os.umask(self._umask)
        self._has_timer = not hasattr(signal, "getitimer") or any(signal.getitimer(0))
        # By name, what the environment variables that a job has changed were before.
        self._environment: dict[str, str | None] = {}
        os.environ.__class__ = _watching(self._environment, on_change=self.harmless.clear)

    def undo(self, job_name: str) -> None:
        """Call this only while no job runs, since they may rely on a change for the moment."""
        values = list(map(call, self._readers))
        if has_changed := values != self._usual or bool(self._environment):
            self._restore(values)
        had_alarm = not self._has_timer and any(signal.setitimer(signal.ITIMER_REAL, 0))
        if os.umask(self._umask) != self._umask or had_alarm or has_changed:
            self._harmful.add(job_name)
            self.harmless.discard(job_name)
        elif job_name not in self._harmful:
            self.harmless.add(job_name)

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
        *((partial(getattr, sys, n), partial(setattr, sys, n)) for n in ("stdout", "stderr")),
        *((partial(_getsignal, n), partial(signal.signal, n)) for n in signals),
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


def _watching(before: dict[str, str | None], on_change: Callable[[], None]) -> Any:
    """A class for `os.environ` that notes the old value of each variable that a job changes.

    What a module sets while it is imported must stay, since it will not be imported again.
    """
    base: Any = type(os.environ)

    def note(name: str) -> None:
        frames = traceback.walk_stack(sys._getframe())
        if any(frame.f_code.co_name == "_find_and_load" for frame, _ in frames):
            before.pop(name, None)
        else:
            before.setdefault(name, os.environ.get(name))
            on_change()

    class Environ(base):  # type: ignore[misc]
        def __setitem__(self, name: str, value: str) -> None:
            note(name)
            super().__setitem__(name, value)

        def __delitem__(self, name: str) -> None:
            note(name)
            super().__delitem__(name)

    return Environ
