"""Keeping a job's fork from acting as the job.

A process that a job makes with `os.fork()` has the job's whole stack. If it returned or raised into
our code, it would commit the job's transaction and report an outcome, as its parent does too.
"""

import os
import sys
import traceback
from contextlib import suppress
from typing import NoReturn

# How many forks lie between the first process and this one. Reading it costs no system call.
depth = 0


def _count() -> None:
    global depth
    depth += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_count)


def leave(error: BaseException | None) -> NoReturn:
    """End a fork that has left the job's function, with the status that a script would have."""
    status = 0 if error is None else 1
    try:
        if isinstance(error, SystemExit):
            status = error.code if isinstance(error.code, int) else int(error.code is not None)
        elif error is not None:
            traceback.print_exception(error)
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
    finally:
        os._exit(status)
