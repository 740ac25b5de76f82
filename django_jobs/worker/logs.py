"""The worker's log, which must never hold the worker up.

A handler can block for good, as when nothing reads the pipe that standard error leads to. So in a
worker the handlers pass their records to one thread that writes them. Filters and error trackers
still see each record in the thread that logged it. While the writer is only slow, the worker claims
no faster than it can log. Once it has stalled, the worker goes on and surplus records are dropped.
"""

import contextvars
import logging
import os
import select
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from queue import SimpleQueue

logger = logging.getLogger("django_jobs")

# Records that may wait before claiming pauses, and before new ones are dropped.
BEHIND = 2000
MOST_WAITING = 20_000
# Seconds that one record may take before the writer counts as stalled.
STALLED_AFTER = 1

# The level that an earlier command in this process has set, which is not the project's choice.
_our_level = logging.NOTSET


def configure(verbosity: int | None) -> None:
    """Log to standard error, unless the project's LOGGING already sends our records somewhere."""
    global _our_level
    if verbosity is not None or logger.level in (logging.NOTSET, _our_level):
        _our_level = logging.WARNING if verbosity == 0 else logging.INFO
        logger.setLevel(_our_level)
    # This logger may exist before LOGGING is applied, which by default disables existing ones.
    logger.disabled = False
    if not logger.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        logger.addHandler(handler)


class Writer(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="log writer", daemon=True)
        self.waiting: SimpleQueue[tuple[Callable[[], None], threading.Event | None]] = SimpleQueue()
        self.writing_since: float | None = None
        self._dropped = 0
        self._pid = os.getpid()

    @property
    def is_stalled(self) -> bool:
        since = self.writing_since
        return since is not None and time.monotonic() - since > STALLED_AFTER

    @property
    def is_idle(self) -> bool:
        return self.writing_since is None and self.waiting.empty()

    def run(self) -> None:
        while True:
            write, written = self.waiting.get()
            self.writing_since = time.monotonic()
            with suppress(Exception):
                write()
            self.writing_since = None
            if written:
                written.set()
            if self._dropped and self.waiting.empty():
                count, self._dropped = self._dropped, 0
                logger.warning("%s log lines were dropped while the log was stalled.", count)

    def defer(self, handler: logging.Handler, record: logging.LogRecord) -> bool:
        """As a handler's last filter: take the record, so that the handler passes over it."""
        if threading.current_thread() is self:
            return True
        self._put(handler, record, None)
        return False

    def await_briefly(self, handler: logging.Handler, record: logging.LogRecord) -> bool:
        """`defer` for a child, which waits a moment for each line, since a crash may follow."""
        if threading.current_thread() is self or os.getpid() != self._pid:
            return True
        # A job's own short line is not worth the detour, if the stream has room for it.
        is_short = record.name != logger.name and not record.exc_info
        if is_short and self.is_idle and _is_writable(handler):
            return True
        self._put(handler, record, written := threading.Event())
        if not self.is_stalled:
            written.wait(STALLED_AFTER)
        return False

    def flush(self, patience: float) -> bool:
        """Wait while the writer makes progress, and say whether it has written everything."""
        deadline = time.monotonic() + patience
        self.waiting.put((lambda: None, written := threading.Event()))
        while not (written.wait(0.05) or self.is_stalled or time.monotonic() > deadline):
            pass
        return written.is_set()

    def _put(
        self, handler: logging.Handler, record: logging.LogRecord, written: threading.Event | None
    ) -> None:
        if self.waiting.qsize() >= MOST_WAITING:
            self._dropped += 1
        else:
            # A formatter may read context variables, as structlog's does.
            write = partial(contextvars.copy_context().run, _emit, handler, record)
            self.waiting.put((write, written))


_writer: Writer | None = None


def is_behind() -> bool:
    return _writer is not None and _writer.waiting.qsize() > BEHIND and not _writer.is_stalled


def is_stalled() -> bool:
    return _writer is not None and _writer.is_stalled


@contextmanager
def in_background() -> Iterator[Writer]:
    """For a supervisor."""
    global _writer
    _writer = writer = Writer()
    writer.start()
    filters = {handler: partial(writer.defer, handler) for handler in _handlers()}
    for handler, defer in filters.items():
        handler.addFilter(defer)
    try:
        yield writer
    finally:
        writer.flush(STALLED_AFTER)
        _writer = None
        for handler, defer in filters.items():
            handler.removeFilter(defer)


def guard_streams() -> None:
    """For a child. Only handlers that write to a pipe, a socket or a terminal are diverted."""
    if handlers := [handler for handler in _handlers() if _can_block(handler)]:
        (writer := Writer()).start()
        for handler in handlers:
            handler.addFilter(partial(writer.await_briefly, handler))


def _handlers() -> set[logging.Handler]:
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    return {handler for each in loggers for handler in getattr(each, "handlers", ())}


def _emit(handler: logging.Handler, record: logging.LogRecord) -> None:
    handler.acquire()
    try:
        handler.emit(record)
    finally:
        handler.release()


def _can_block(handler: logging.Handler) -> bool:
    if isinstance(handler, logging.StreamHandler):
        with suppress(Exception):
            return not stat.S_ISREG(os.fstat(handler.stream.fileno()).st_mode)
    return False


def _is_writable(handler: logging.Handler) -> bool:
    with suppress(Exception):
        return bool(select.select([], [getattr(handler, "stream")], [], 0)[1])  # noqa: B009
    return False
