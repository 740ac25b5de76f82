"""The private state of Django's connection object, and the methods of it that we replace."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created


def had_errors(db: Any) -> bool:
    """Whether the driver has raised an error that may have broken the connection."""
    return bool(db.errors_occurred)


def close_if_unhealthy(db: Any) -> None:
    """Make the health check that Django would make at the next query."""
    db.close_if_health_check_failed()


def replace_connect(db: Any, connect: Callable[[Callable[[], None]], None]) -> None:
    """Have Django call `connect` when it needs a connection. It is given Django's own way."""
    db.connect = partial(connect, db.connect)


def replace_close(db: Any, close: Callable[[], None]) -> None:
    """Have Django call `close` where it would close the driver's connection."""
    db._close = close


def before_close(db: Any, prepare: Callable[[], None]) -> None:
    """Have Django call `prepare` before it closes the driver's connection or returns it."""
    close = db._close

    def prepare_and_close() -> None:
        prepare()
        close()

    replace_close(db, prepare_and_close)


def attach(db: Any, raw: Any) -> None:
    """Give `db` a driver's connection that is set up already, and has no transaction open."""
    db.connection, db.autocommit = raw, True
    db.errors_occurred = db.needs_rollback = db.closed_in_transaction = False


def detach(db: Any) -> Any:
    """Take the driver's connection away from `db`, without closing it."""
    raw, db.connection = db.connection, None
    return raw


def has_own_close(db: Any) -> bool:
    return type(db).close is not BaseDatabaseWrapper.close


def roll_back_driver(db: Any) -> None:
    """End even a transaction that Django does not know of."""
    with db.wrap_database_errors:
        db.connection.rollback()


def discard_session(db: Any) -> None:
    """Reset a PostgreSQL session, and set it up as Django does a new one."""
    with db.wrap_database_errors:
        with db.connection.cursor() as cursor:
            cursor.execute("DISCARD ALL")
        if db.pool:
            # The rest is done whenever a connection is taken from the pool.
            db._configure_connection(db.connection)
        else:
            db.init_connection_state()
            connection_created.send(sender=type(db), connection=db)
