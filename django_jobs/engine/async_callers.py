"""Enqueueing on behalf of an interface that knows nothing of the database."""

import asyncio
import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from django.db import connections


def off_the_event_loop[T](function: Callable[[], T]) -> T:
    """Call the function and wait for it, in another thread if this one runs an event loop.

    Async views do call blocking functions such as `send_mail()`, and Django would refuse the query
    that we turn those into.
    """
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(contextvars.copy_context().run, _and_disconnect, function).result()
    return function()


def _and_disconnect[T](function: Callable[[], T]) -> T:
    try:
        return function()
    finally:
        connections.close_all()
