"""What a shell gives a command, for one that runs in a job: its streams, `sys.argv` and signals.

These belong to the whole process, while other jobs may run on other threads. So each is replaced
by a stand-in that acts as the original does, except in the context of a running command.
"""

import io
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from django_jobs.api import conf

MAX_OUTPUT = 80_000
# The most bytes that a character takes in UTF-8, and in a stored result.
_ENCODED, _STORED = 4, 12


class _Tail(io.RawIOBase):
    """Keeps the last bytes that are written to it."""

    name = "<output>"

    def __init__(self, size: int) -> None:
        self.size, self.kept = size, bytearray()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.kept += data
        if len(self.kept) > 2 * self.size:
            del self.kept[: -self.size]
        return len(data)

    def fileno(self) -> int:
        """A subprocess that is given this stream writes to the worker's own output."""
        return 1

    def close(self) -> None:
        """A wrapper that the command puts around the stream closes it when it is collected."""


class Output(io.TextIOWrapper):
    """A whole text stream, with `buffer` and `reconfigure()`, that keeps the end of its text."""

    def __init__(self) -> None:
        self.room = min(MAX_OUTPUT, conf.get().max_payload // (_STORED + 1) + 1)
        self._tail = _Tail((self.room + 2) * _ENCODED)
        super().__init__(self._tail, "utf-8", "backslashreplace", "\n", write_through=True)

    def tail(self, most: int = MAX_OUTPUT) -> str:
        text, size = self._tail.kept.decode(errors="replace"), min(most, self.room)
        return text if len(text) <= size else f"[...] {text[-size:]}"


_output: ContextVar[Output | None] = ContextVar("django_jobs.output", default=None)
_argv_lock = threading.Lock()
# The process's own `sys.argv`, and then that of each command that is running.
_argvs: list[list[str]] = []


class _Stream:
    """Stands in for `sys.stdout` or `sys.stderr`."""

    def __init__(self, original: Any) -> None:
        self.original = original

    def __getattr__(self, name: str) -> Any:
        return getattr(_output.get() or self.original, name)


class _SetHandler:
    """Stands in for `signal.signal`, which only the main thread may call."""

    def __init__(self, original: Callable[..., Any]) -> None:
        self.original = original

    def __call__(self, signalnum: int, handler: Any) -> Any:
        if _output.get() and threading.current_thread() is not threading.main_thread():
            # The worker answers signals and stops the job, so the command needs no handler.
            return signal.getsignal(signalnum)
        return self.original(signalnum, handler)


@contextmanager
def attached(argv: Sequence[str]) -> Iterator[Output]:
    for name in ("stdout", "stderr"):
        if not isinstance(stream := getattr(sys, name), _Stream):
            setattr(sys, name, _Stream(stream))
    is_main = threading.current_thread() is threading.main_thread()
    if not (is_main or isinstance(signal.signal, _SetHandler)):
        signal.signal = _SetHandler(signal.signal)
    output = Output()
    token = _output.set(output)
    try:
        with _as_argv(["manage.py", *argv]):
            yield output
    finally:
        _output.reset(token)


@contextmanager
def _as_argv(argv: list[str]) -> Iterator[None]:
    """Of commands that run side by side in threads, the one that started last has `sys.argv`."""
    with _argv_lock:
        _argvs.extend([argv] if _argvs else [sys.argv, argv])
        sys.argv = argv
    try:
        yield
    finally:
        with _argv_lock:
            _argvs[:] = [other for other in _argvs if other is not argv]
            sys.argv = _argvs[-1] if len(_argvs) > 1 else _argvs.pop()
