"""The queue's connection and its transactions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any, TypeVar

from django.db import Error, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.dispatch import receiver

from django_jobs.models.base import alias

T = TypeVar("T")

JOBS = "django_jobs_job"
# MariaDB turns an IN list of 1,000 into a subquery, and then scans and locks the whole table.
CHUNK_ROWS = 999
# Well inside MySQL's smallest usual packet, 16 MiB, after quoting.
CHUNK_BYTES = 2**22


def current() -> BaseDatabaseWrapper:
    return connections[alias()]


@receiver(connection_created)
def _wait_for_writers(connection: Any, **kwargs: Any) -> None:
    """On SQLite, keep the project's transactions from failing whenever a worker is writing."""
    is_shared_file = connection.vendor == "sqlite" and not connection.is_in_memory_db()
    if is_shared_file and connection.alias == alias() and not connection.transaction_mode:
        connection.transaction_mode = "IMMEDIATE"


def write_transaction(
    using: str | None = None, table: str = JOBS, savepoint: bool = True
) -> AbstractContextManager[None]:
    """`atomic()` that on SQLite starts by taking the write lock.

    A SQLite transaction that reads first fails at once when it meets another writer.
    """
    db = connections[using or alias()]
    atomic = transaction.atomic(db.alias, savepoint)
    return _with_write_lock(db, table, atomic) if db.vendor == "sqlite" else atomic


@contextmanager
def _with_write_lock(db: Any, table: str, atomic: transaction.Atomic) -> Iterator[None]:
    with ExitStack() as stack:
        if db.get_autocommit():
            usual, db.transaction_mode = db.transaction_mode, "IMMEDIATE"
            try:
                stack.enter_context(atomic)
            finally:
                db.transaction_mode = usual
        else:
            # First, since with autocommit off only a write makes the driver begin, and releasing
            # a savepoint outside a transaction commits.
            with db.cursor() as cursor:
                cursor.execute(f"DELETE FROM {db.ops.quote_name(table)} WHERE 0")
            stack.enter_context(atomic)
        yield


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
        run("SET SESSION wait_timeout = DEFAULT")


def dedicate() -> None:
    """Give this thread of a worker a plain connection that notices a dead server."""
    db: Any = current()
    options = dict(db.settings_dict["OPTIONS"])
    if db.vendor == "postgresql":
        # Our threads never give a connection back, so they would drain a pool.
        options.pop("pool", None)
        options.pop("isolation_level", None)
        options = {"connect_timeout": 5, "keepalives_idle": 10, "tcp_user_timeout": 15000} | options
    elif db.vendor == "mysql":
        options = {"connect_timeout": 5} | options | {"isolation_level": "read committed"}
    db.settings_dict = db.settings_dict | {"OPTIONS": options}
    db.is_dedicated = True


def release() -> None:
    """In a worker's thread, give up the database connections before waiting on anything else.

    The supervisor's threads share a few connections. The next query takes one again.
    """
    for db in connections.all(initialized_only=True):
        if is_dedicated(db) and not db.in_atomic_block:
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


def chunks(items: Iterable[T], size_of: Callable[[T], int] | None = None) -> Iterator[list[T]]:
    """Lists that each fit in one statement."""
    chunk: list[T] = []
    size = 0
    for item in items:
        chunk.append(item)
        if size_of:
            size += size_of(item)
        if len(chunk) >= CHUNK_ROWS or size >= CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
