"""How a child process ends."""

from __future__ import annotations

import os
import signal

IS_POSIX = os.name == "posix"


def die() -> None:
    """End this child at once, with the processes that its jobs have started."""
    if IS_POSIX:
        os.killpg(0, signal.SIGKILL)
    os._exit(1)
