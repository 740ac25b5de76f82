"""Django's connection pool in a child, held to what we promise without one.

The pool hands a session on with all that was set in it. And after an outage it tries its dead
connections one by one, and reconnects, with pauses that double.
"""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from django.db import Error

from django_jobs.internals import connections
from django_jobs.internals.usage import Usage
from django_jobs.worker.shared_memory import SharedMemory

# By alias, the last outage after which the pool was replaced. All threads share the pool.
_replaced_after: dict[str, int] = {}
_replacing = threading.Lock()


def adapt(db: Any, usage: Usage, shared: SharedMemory) -> None:
    connections.replace_connect(db, partial(_take, db, shared))
    connections.before_close(db, partial(_clean, db, usage))


def _take(db: Any, shared: SharedMemory, connect: Callable[[], None]) -> None:
    with _replacing:
        if _replaced_after.get(db.alias, 0) < (outage := shared.outage[0]):
            _replaced_after[db.alias] = outage
            db.close_pool()
    connect()


def _clean(db: Any, usage: Usage) -> None:
    if usage.may_have_state:
        try:
            connections.roll_back_driver(db)
            connections.discard_session(db)
        except Error:
            # The pool then makes a new one.
            db.connection.close()
