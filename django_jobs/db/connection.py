"""The queue's connection and its transactions."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import islice
from typing import Any

from django.db import Error, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from django_jobs.db import sqlite  # noqa: F401  # It connects its signal receivers.
from django_jobs.db.sharing import Role, SharedConnections
from django_jobs.internals.sqlite import WithWriteLock
from django_jobs.models.base import alias

JOBS = "django_jobs_job"
# MariaDB turns an IN list of 1,000 into a subquery, and then scans and locks the whole table.
CHUNK_ROWS = 999
# Well inside MySQL's smallest usual packet, 16 MiB, after quoting.
CHUNK_BYTES = 2**22
# Seconds for which a worker waits for a new connection, and MySQL for a worker's next statement.
CONNECT_TIMEOUT = 5
IDLE_TIMEOUT = 3600

# Set while this process is a worker's supervisor.
shared: SharedConnections | None = None


def current() -> BaseDatabaseWrapper:
    return connections[alias()]


def write_transaction(
    using: str | None = None, table: str = JOBS, savepoint: bool = True
) -> AbstractContextManager[None]:
    """`atomic()` that on SQLite starts by taking the write lock.

    A SQLite transaction that reads first fails at once when it meets another writer.
    """
    db = connections[using or alias()]
    atomic = transaction.atomic(db.alias, savepoint)
    return WithWriteLock(db, table, atomic) if db.vendor == "sqlite" else atomic


@contextmanager
def short_transaction() -> Iterator[None]:
    """A transaction of ours. In a worker it gives up on a lock, and ends if the worker freezes."""
    db = current()
    guarded = is_dedicated(db) and not db.in_atomic_block
    with write_transaction(db.alias, savepoint=False):
        if guarded and db.vendor == "postgresql":
            run(
                "SELECT set_config('lock_timeout', '200ms', true),"
                " set_config('idle_in_transaction_session_timeout', '10s', true)"
            )
        elif guarded and db.vendor == "mysql":
            run("SET SESSION innodb_lock_wait_timeout = 1, wait_timeout = 10")
        yield
    if guarded and db.vendor == "mysql":
        run(f"SET SESSION wait_timeout = {IDLE_TIMEOUT}")


def dedicate(role: Role = Role.SLOW) -> None:
    """Mark this thread as a worker's own, and give it connections that suit our statements."""
    db: Any = current()
    options = dict(db.settings_dict["OPTIONS"])
    if db.vendor == "postgresql":
        # This module needs PostgreSQL's driver.
        from django.db.backends.postgresql.psycopg_any import IsolationLevel

        # Our threads keep their connections, so they would drain the project's pool.
        options.pop("pool", None)
        # What we read after taking a lock must be current, whatever the server's default level.
        options["isolation_level"] = IsolationLevel.READ_COMMITTED
    elif db.vendor == "mysql":
        options["isolation_level"] = "read committed"
    if db.vendor != "sqlite":
        options.setdefault("connect_timeout", CONNECT_TIMEOUT)
    ours = {"OPTIONS": options, "AUTOCOMMIT": True, "CONN_HEALTH_CHECKS": False}
    db.settings_dict = db.settings_dict | ours
    if shared and db.vendor != "sqlite" and not is_dedicated(db):
        shared.adopt(db, role)
        db.is_shared = True
    db.is_dedicated = True


def release() -> None:
    """In a worker's thread, give the connection back before waiting on anything else.

    The supervisor's threads share a few connections. The next query takes one again.
    """
    db = current()
    if getattr(db, "is_shared", False) and not db.in_atomic_block:
        db.close()


def is_dedicated(db: BaseDatabaseWrapper) -> bool:
    return getattr(db, "is_dedicated", False)


def binds_on_client(db: BaseDatabaseWrapper) -> bool:
    """Whether PostgreSQL's driver puts the parameters into the SQL, as it does by default."""
    options = db.settings_dict["OPTIONS"]
    return not (options.get("server_side_binding") or options.get("cursor_factory"))


def is_in_memory(db: Any) -> bool:
    return db.vendor == "sqlite" and bool(db.is_in_memory_db())


def drop_if_broken(db: BaseDatabaseWrapper) -> bool:
    """Close a connection that no longer answers, and say whether there is none now."""
    if db.connection is not None and not db.is_usable():
        with suppress(Error):
            db.close()
    return db.connection is None


def run(sql: str, params: Any = None) -> int:
    with current().cursor() as cursor:
        cursor.execute(sql, params)
        return int(cursor.rowcount)


def fetch(sql: str, params: Any = None) -> list[Any]:
    with current().cursor() as cursor:
        cursor.execute(sql, params)
        return list(cursor.fetchall())


def chunks[T](items: Iterable[T], size_of: Callable[[T], int] | None = None) -> Iterator[list[T]]:
    """Lists that each fit in one statement."""
    chunk: list[T] = []
    if size_of is None:
        remaining = iter(items)
        while chunk := list(islice(remaining, CHUNK_ROWS)):
            yield chunk
        return
    size = 0
    for item in items:
        chunk.append(item)
        size += size_of(item)
        if len(chunk) >= CHUNK_ROWS or size >= CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
