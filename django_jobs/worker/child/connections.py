"""Giving each job usable database connections, without a reconnect or a ping for each."""

from __future__ import annotations

import logging
import select
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django.db import Error, InterfaceError, OperationalError, connections

from django_jobs.db import connection
from django_jobs.db.errors import is_outage

logger = logging.getLogger("django_jobs")

# libpq's transaction status while a query runs.
QUERY_IS_ACTIVE = 1
# Seconds. A hang-up this recent could still be on its way to us, so no check would be sure of it.
IN_FLIGHT = 0.001


class Connections:
    """One thread's connections. They stay open between jobs, also under CONN_MAX_AGE=0."""

    def __init__(self) -> None:
        self.all = [_adopt(alias) for alias in connections]

    def explain(self, error: BaseException) -> bool:
        """Whether the job raised this because it lost the queue's database, and not another."""
        db: Any = connection.current()
        if db.was_lost:
            return isinstance(error, OperationalError | InterfaceError)
        return bool(db.errors_occurred) and is_outage(error)

    def cancel_queries(self) -> None:
        """From another thread. PostgreSQL would run a query to its end after its client died."""

        def cancel(raw: Any) -> None:
            with suppress(Exception):
                if raw.info.transaction_status == QUERY_IS_ACTIVE:
                    raw.cancel()

        for db in self.all:
            if db.vendor == "postgresql" and db.connection:
                # The server may be away.
                thread = threading.Thread(target=cancel, args=[db.connection], daemon=True)
                thread.start()
                thread.join(0.5)

    def tidy(self, job_name: str) -> None:
        for index, db in enumerate(self.all):
            # Django sets this on a job's first use of the connection, when it checks it.
            if not db.health_check_done:
                continue
            if db.in_atomic_block or (db.connection and not db.autocommit):
                logger.warning("%s left a transaction open, which is rolled back.", job_name)
                with suppress(Error):
                    db.close()
                del connections[db.alias]
                self.all[index] = _adopt(db.alias)
            else:
                _tidy(db)


def _tidy(db: Any) -> None:
    db.queries_log.clear()
    try:
        if db.connection is not None:
            # Ends a transaction that raw SQL began. Psycopg 3 can say at no cost that none did.
            libpq = getattr(db.connection, "pgconn", None)
            if libpq is None or libpq.transaction_status:
                with db.wrap_database_errors:
                    db.connection.rollback()
            # This is when CONN_MAX_AGE has passed, and always for a pooled connection.
            if db.close_at is not None and time.monotonic() >= db.close_at:
                db.close()
    except Error:
        with suppress(Error):
            db.close()
    db.health_check_done = db.errors_occurred = db.was_lost = False


def _adopt(alias: str) -> Any:
    db: Any = connections[alias]
    pooled = db.settings_dict["OPTIONS"].get("pool")
    max_age = db.settings_dict["CONN_MAX_AGE"] or (0 if pooled else None)
    db.settings_dict = db.settings_dict | {"CONN_HEALTH_CHECKS": True, "CONN_MAX_AGE": max_age}
    if db.vendor == "postgresql":
        db.is_usable = _quick_check(db, db.is_usable)
    # Loading the project may have connected under the old settings.
    db.close()
    db.was_lost, db.close = False, _noting_loss(db, db.close)
    return db


def _noting_loss(db: Any, close: Callable[[], None]) -> Callable[[], None]:
    """When `atomic()` cannot roll back, it reconnects, and leaves no other trace of the loss."""

    def note_and_close() -> None:
        if db.errors_occurred and db.connection is not None and not db.is_usable():
            db.was_lost = True
        close()

    return note_and_close


def _quick_check(db: Any, ping: Callable[[], bool]) -> Callable[[], bool]:
    """A server that hangs up makes the socket readable, so a busy connection needs few pings."""
    pinged = looked = 0.0

    def is_usable() -> bool:
        nonlocal pinged, looked
        now = time.monotonic()
        if now - pinged < 1 and not db.health_check_done:
            if now - looked < IN_FLIGHT:
                return True
            looked = now
            with suppress(Exception):
                if not select.select([db.connection.fileno()], [], [], 0)[0]:
                    return True
        pinged = now
        return ping()

    return is_usable
