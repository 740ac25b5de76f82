"""Setting up the database sessions of a worker's own threads."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

from django.db.backends.signals import connection_created
from django.dispatch import receiver

from django_jobs.db import connection, sockets
from django_jobs.db.sharing import SharedConnections

# PostgreSQL connections with no pooler in between.
_direct: WeakSet[Any] = WeakSet()


@contextmanager
def shared(connections: SharedConnections) -> Iterator[None]:
    """Threads that call `connection.dedicate()` within this block share these connections."""
    connection.shared = connections
    try:
        yield
    finally:
        connection.shared = None
        connections.close()


def is_direct(db: Any) -> bool:
    """Whether what we set in this session stays with us, rather than in a pooler's session."""
    db.ensure_connection()
    return db.connection in _direct


def select_if_direct(cursor: Any, columns: str, params: Sequence[Any] = ()) -> Any:
    """One row from PostgreSQL. Behind a pooler it is None, and the columns are not evaluated.

    A pooler shows in the process id that it gives its clients, which is of its own making.
    """
    pid = cursor.db.connection.info.backend_pid
    cursor.execute(f"SELECT {columns} WHERE pg_backend_pid() = %s", [*params, pid])
    return cursor.fetchone()


def unsupported(db: Any) -> str:
    """Why no worker can run on this server as it is set up, or an empty string."""
    if db.vendor != "mysql":
        return ""
    with db.cursor() as cursor:
        cursor.execute("SELECT @@log_bin AND @@sql_log_bin AND @@binlog_format = 'STATEMENT'")
        if not cursor.fetchone()[0]:
            return ""
    return (
        "The database has binlog_format=STATEMENT, under which it refuses the writes of a worker. "
        "Set binlog_format to ROW or MIXED."
    )


@receiver(connection_created)
def _set_up(**kwargs: Any) -> None:
    """A server's limit on idle sessions is lifted, since each hang-up would look like an outage."""
    db = kwargs["connection"]
    if not connection.is_dedicated(db):
        return
    sockets.keep_alive(db)
    if db.vendor == "mysql":
        connection.run(f"SET SESSION wait_timeout = {connection.IDLE_TIMEOUT}")
        # Under this default of newer MariaDB, a claim fails at a job that another has just taken.
        if connection.fetch("SHOW VARIABLES LIKE 'innodb_snapshot_isolation'"):
            connection.run("SET SESSION innodb_snapshot_isolation = OFF")
    elif db.vendor == "postgresql":
        with db.cursor() as cursor:
            if select_if_direct(cursor, "set_config('idle_session_timeout', '0', false)"):
                _direct.add(db.connection)
