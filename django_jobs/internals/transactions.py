"""What a connection remembers of its open transaction."""

from collections.abc import Callable, Iterator
from typing import Any

from django.db import connections


def open_blocks() -> dict[str, int]:
    """How many `atomic()` blocks this thread is inside, for each database."""
    return {db.alias: len(db.atomic_blocks) for db in connections.all(initialized_only=True)}


def commit_callbacks(db: Any) -> list[Callable[[], object]]:
    """What `on_commit()` has been given in this transaction, and no rollback has dropped."""
    return [callback for _, callback, _ in db.run_on_commit]


def take_commit_callbacks(db: Any, start: int) -> Iterator[tuple[Callable[[], object], bool]]:
    """Remove the callbacks from this index on, and yield each with whether it is `robust`.

    That includes those which are added while the caller runs the earlier ones.
    """
    while len(db.run_on_commit) > start:
        _, callback, robust = db.run_on_commit.pop(start)
        yield callback, robust


def is_broken(db: Any) -> bool:
    """Whether the transaction can only be rolled back. PostgreSQL would do that at a COMMIT."""
    in_error = 3
    if db.vendor == "postgresql" and db.connection:
        return bool(db.needs_rollback or db.connection.info.transaction_status == in_error)
    return bool(db.needs_rollback)
