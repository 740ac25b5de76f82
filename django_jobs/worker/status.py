"""A worker's state, and the file in which it keeps that for probes on its own machine.

The state is also in the worker's row. But a liveness probe must pass while the worker rightly waits
for the database, and then it cannot read the row.
"""

import json
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from django_jobs.db import connection
from django_jobs.engine.liveness import DEAD_AFTER
from django_jobs.models.workers import WorkerState
from django_jobs.utils.text import digest

# Every write has this length and replaces the last, so the file is never empty or cut short.
_SIZE = 4096


class Status(NamedTuple):
    state: str
    reason: str = ""
    # It is stuck only for want of the database, so a restart would not help.
    awaits_database: bool = False


STARTING = Status(WorkerState.STARTING)


class StatusFile:
    """Where no directory is writable there is no file, and probes rely on the row."""

    def __init__(self) -> None:
        self._file: tuple[int, str] | None = None
        self._written = (STARTING, float("-inf"))
        for path in _paths():
            # Workers that were killed have left theirs.
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > 3600:
                    path.unlink()

    def write(self, status: Status) -> None:
        if status == self._written[0] and time.monotonic() - self._written[1] < 1:
            return
        self._written = (status, time.monotonic())
        text = json.dumps([os.getpid(), time.time(), status.state, status.reason[:300], status[2]])
        with suppress(OSError):
            if not (self._file and os.path.exists(self._file[1])):
                self.close()
                self._file = tempfile.mkstemp(prefix=_prefix())
            os.lseek(self._file[0], 0, os.SEEK_SET)
            os.write(self._file[0], text.encode().ljust(_SIZE))

    def close(self) -> None:
        if file := self._file:
            self._file = None
            os.close(file[0])
            with suppress(OSError):
                os.unlink(file[1])


def of_local_workers() -> list[Status]:
    """The states of the workers on this machine that serve this project's database."""
    found = []
    for path in _paths():
        with suppress(OSError, ValueError, TypeError):
            pid, written_at, *status = json.loads(path.read_bytes())
            if abs(time.time() - written_at) < DEAD_AFTER and psutil.pid_exists(pid):
                found.append(Status(*status))
    return found


def _paths() -> list[Path]:
    with suppress(OSError):
        return [
            path for path in Path(tempfile.gettempdir()).glob(f"{_prefix()}*") if path.is_file()
        ]
    return []


def _prefix() -> str:
    address = [str(connection.current().settings_dict[key]) for key in ("HOST", "PORT", "NAME")]
    return f"django_jobs-worker-{digest(' '.join(address))}-"
