"""Putting back the standard streams that a job has replaced."""

import io
import sys
from contextlib import suppress
from typing import Any

_NAMES = ("stdin", "stdout", "stderr")
# A child that has had to keep this many of its jobs' streams is replaced, which frees them.
MOST_KEPT = 100


class Streams:
    def __init__(self) -> None:
        self.usual = sys.stdin, sys.stdout, sys.stderr
        self._open = [stream for stream in self.usual if not _is_closed(stream)]
        # Dropping a job's stream on a standard file would close that file.
        self._kept: list[io.TextIOWrapper] = []

    def restore(self) -> bool:
        """Say whether the process is still fit for other jobs."""
        for name, usual in zip(_NAMES, self.usual, strict=True):
            stream = getattr(sys, name)
            if stream is usual or _is_closed(usual):
                continue
            with suppress(OSError, ValueError):
                if isinstance(stream, io.TextIOWrapper) and stream.fileno() < len(_NAMES):
                    self._kept.append(stream)
                    stream.flush()
            setattr(sys, name, usual)
        return len(self._kept) < MOST_KEPT and not any(map(_is_closed, self._open))


def _is_closed(stream: Any) -> bool:
    try:
        return bool(getattr(stream, "closed", False))
    except ValueError:
        # It has been detached from its file.
        return True
