"""The private parts of Django's SQLite backend: its cursors, its compiler and how it begins."""

from collections.abc import Callable
from functools import cache
from typing import Any

from django.db import transaction
from django.db.backends.sqlite3.base import SQLiteCursorWrapper

# The driver's cursor, with Django's placeholders.
PlainCursor = SQLiteCursorWrapper


class WithWriteLock:
    """An `atomic()` block that takes the write lock as it is entered."""

    # Not a generator: `contextmanager` assigns to a passing exception, which a frozen one refuses.

    def __init__(self, db: Any, table: str, atomic: transaction.Atomic) -> None:
        self.db, self.table, self.atomic = db, table, atomic

    def __enter__(self) -> None:
        db = self.db
        if db.get_autocommit():
            usual, db.transaction_mode = db.transaction_mode, "IMMEDIATE"
            try:
                self.atomic.__enter__()
            finally:
                db.transaction_mode = usual
        else:
            # The write comes before the savepoint. With autocommit off only a write makes the
            # driver begin, and releasing a savepoint outside a transaction would commit.
            with db.cursor() as cursor:
                cursor.execute(f"DELETE FROM {db.ops.quote_name(self.table)} WHERE 0")
            self.atomic.__enter__()

    def __exit__(self, *exception: Any) -> None:
        self.atomic.__exit__(*exception)


def has_transaction_mode(db: Any) -> bool:
    """Whether the project has chosen how its transactions begin."""
    return bool(db.transaction_mode)


def replace_cursors(db: Any, create: Callable[[str | None], Any]) -> None:
    db.create_cursor = create


def usual_cursor(db: Any, name: str | None) -> Any:
    """The cursor that Django would create without `replace_cursors`."""
    return type(db).create_cursor(db, name)


def watch_locking_reads(db: Any, before_read: Callable[[Any], None]) -> None:
    """Call back with `db` before each `select_for_update()`, of which the SQL shows no trace."""
    usual = db.ops.compiler
    db.ops.compiler = lambda name: (
        _watching(usual(name), before_read) if name == "SQLCompiler" else usual(name)
    )


def unwatch_locking_reads(db: Any) -> None:
    vars(db.ops).pop("compiler", None)


@cache
def _watching(compiler: Any, before_read: Callable[[Any], None]) -> type:
    def execute_sql(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self.query.select_for_update:
            before_read(self.connection)
        return compiler.execute_sql(self, *args, **kwargs)

    return type(compiler.__name__, (compiler,), {"execute_sql": execute_sql})
