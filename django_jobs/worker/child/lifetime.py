"""How a child process ends."""

import os
import signal
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress

import psutil

IS_POSIX = os.name == "posix"


def die() -> None:
    """End this child at once, with the processes that its jobs have started."""
    if IS_POSIX:
        os.killpg(0, signal.SIGKILL)
    for subprocess in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            subprocess.kill()
    os._exit(1)


def run_vital(target: Callable[[], None]) -> None:
    """A child that has lost a thread would hold that thread's job for good, so it dies."""
    try:
        target()
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def start_vital(target: Callable[[], None]) -> None:
    threading.Thread(target=run_vital, args=[target], daemon=True).start()
