"""Raising Celery's `SoftTimeLimitExceeded` in a task that is still running."""

from __future__ import annotations

import ctypes
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from celery.exceptions import SoftTimeLimitExceeded


@contextmanager
def soft_limit(seconds: float) -> Iterator[None]:
    """Only a signal interrupts a blocking call, and only the main thread gets signals.

    Any other thread gets the exception when it next runs Python code.
    """
    thread_id, is_running = threading.get_ident(), True
    by_signal = hasattr(signal, "pthread_kill") and thread_id == threading.main_thread().ident

    def on_signal(*_: object) -> None:
        if is_running:
            raise SoftTimeLimitExceeded

    def interrupt() -> None:
        if by_signal:
            signal.pthread_kill(thread_id, signal.SIGALRM)
        elif is_running:
            error = ctypes.py_object(SoftTimeLimitExceeded)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread_id), error)

    usual = signal.signal(signal.SIGALRM, on_signal) if by_signal else None
    timer = threading.Timer(seconds, interrupt)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        is_running = False
        timer.cancel()
        # A signal that came after the usual handler is back would end the process.
        timer.join()
        if by_signal:
            signal.signal(signal.SIGALRM, usual)
