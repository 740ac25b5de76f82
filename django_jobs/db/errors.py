"""Telling the database's errors apart."""

from __future__ import annotations

import re

from django.db import InterfaceError, OperationalError

from django_jobs.db.connection import (
    current,
    drop_if_broken,
)

# At the start of a word, since a failing disk is reported with its "block".
_LOCK = re.compile(r"\b(dead)?lock", re.IGNORECASE)


def is_outage(error: BaseException) -> bool:
    """Whether the error means that the queue's database is away, or on SQLite, locked."""
    if not isinstance(error, OperationalError | InterfaceError):
        return False
    return "database is locked" in str(error) or drop_if_broken(current())


def is_lock_error(error: BaseException) -> bool:
    """Whether a statement gave up waiting for a lock, or was chosen to end a deadlock."""
    return isinstance(error, OperationalError) and bool(_LOCK.search(str(error)))
