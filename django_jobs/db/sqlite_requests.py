"""Guessing whether a request will write, so that `sqlite` knows when to lock before reading."""

import re
import threading
from typing import Any

from django.core.signals import request_finished, request_started
from django.dispatch import receiver

# It bounds memory, where paths hold slugs.
MAX_ROUTES = 1000


class Request(threading.local):
    """What this thread's request, if it has one, is expected to do."""

    # The path of a POST or its kin, with its numbers blanked.
    route: str | None = None
    may_write = True
    has_written = False


request = Request()
# The routes whose last POST wrote nothing in a transaction, as a search form's does.
_reading_routes: set[str] = set()


@receiver(request_started)
def _start_request(environ: Any = None, scope: Any = None, **kwargs: Any) -> None:
    vars(request).clear()
    given = environ or scope or {}
    method = given.get("REQUEST_METHOD") or given.get("method")
    if method in ("GET", "HEAD", "OPTIONS"):
        request.may_write = False
    elif method:
        path = given.get("PATH_INFO") or given.get("path", "")
        request.route = re.sub(r"\d+", "0", path[:200])
        request.may_write = request.route not in _reading_routes


@receiver(request_finished)
def _finish_request(**kwargs: Any) -> None:
    if request.route and request.has_written:
        _reading_routes.discard(request.route)
    elif request.route:
        if len(_reading_routes) >= MAX_ROUTES:
            _reading_routes.clear()
        _reading_routes.add(request.route)
    vars(request).clear()
