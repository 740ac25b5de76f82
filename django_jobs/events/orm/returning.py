"""Learning what Django's own statements wrote, in as few round trips as the database allows.

With psycopg 3, a watched save() takes two: BEGIN, the locking read and the write with RETURNING
go in the first, and the job's INSERT and COMMIT in the second.
"""

from typing import Any, Self

from django_jobs.db.connection import binds_on_client
from django_jobs.events.orm.keys import Key, as_key
from django_jobs.events.orm.reading import Reader, Rows


class Returning:
    """While it is open, Django's own INSERT or UPDATE of this table also tells us what it wrote.

    That is the whole rows on PostgreSQL. Elsewhere RETURNING is missing or differs from what a
    SELECT gives, so it is the keys of an INSERT at most, and only if `keys` asks for them.
    `then` is SQL to add to the statement.

    `may_begin` sends BEGIN along with the statement. The driver then believes itself in autocommit
    and declares cursors WITH HOLD, which cannot lock rows, so it is not for inline handlers.
    """

    def __init__(
        self,
        reader: Reader,
        *,
        keys: bool = False,
        then: str = "",
        may_begin: bool = False,
    ) -> None:
        self.connection = connection = reader.connection
        self.reader = reader
        self.then = then
        self.is_whole, self.columns = self.reader.returns_whole, self.reader.columns
        if not self.is_whole:
            has_keys = keys and connection.features.can_return_rows_from_bulk_insert
            self.columns = reader.key_columns if has_keys else []
        self.before: Rows = {}
        self.rows: Rows = {}
        self.keys: list[Key] = []
        self.first_id = self.row_count = 0
        self._has_work = keys or connection.vendor == "postgresql"
        self._can_join = self.is_whole and _can_join_statements(connection)
        self._may_begin = may_begin and self._can_join
        self._lock: tuple[str, Any] | None = None

    def has_inserted(self) -> bool:
        """Whether the INSERT that Django has just made added a row. A trigger may decline it."""
        if self.connection.vendor == "sqlite":
            with self.connection.cursor() as cursor:
                cursor.execute("SELECT changes()")
                return bool(cursor.fetchone()[0])
        return self.connection.vendor == "mysql" or self.row_count > 0

    def lock_with_update(self, key: Key) -> bool:
        """If it can, lock the row and read it into `before` in the UPDATE's own round trip."""
        if self._can_join and self.reader.key_size == 1:
            self._lock = self.reader.select_one(key, self.reader.model, lock=True)
        return self._lock is not None

    def __enter__(self) -> Self:
        # Outermost, to see the SQL before another wrapper has added a comment to it.
        if self._has_work:
            self.connection.execute_wrappers.insert(0, self)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._has_work:
            self.connection.execute_wrappers.remove(self)

    def __call__(self, execute: Any, sql: str, params: Any, many: bool, context: Any) -> Any:
        """The execute wrapper. It extends Django's statement, and hides the added columns."""
        table = self.reader.table
        verb, found, _ = sql.partition(f" {table} ")
        if not found or not (verb == "UPDATE" or (verb[:6] == "INSERT" and verb[-4:] == "INTO")):
            return execute(sql, params, many, context)
        sql, returns, theirs = sql.partition(f" RETURNING {table}.")
        ours = self.columns if self.is_whole or verb != "UPDATE" else []
        columns = [f"{table}.{theirs}", *ours] if returns else ours
        sql += self.then + (f" RETURNING {', '.join(columns)}" if columns else "")
        if lock := verb == "UPDATE" and self._lock:
            sql, params = f"{lock[0]}; {sql}", (*lock[1], *params)
        if begins := self._may_begin and _take_over_begin(self.connection):
            sql = f"BEGIN; {sql}"

        result = execute(sql, params, many, context)
        cursor = context["cursor"]
        if begins:
            cursor.cursor.nextset()
        if lock:
            self.before = {self.reader.key(row): row for row in cursor.fetchall()}
            cursor.cursor.nextset()
        if size := len(ours):
            rows = cursor.fetchall()
            # Django fetches its own columns next.
            cursor.fetchall = lambda: [row[:-size] for row in rows]
            cursor.fetchone = lambda: rows[0][:-size] if rows else None
            key = self.reader.key if self.is_whole else as_key
            written = {key(row[-size:]): row[-size:] for row in rows}
            self.keys, self.rows = list(written), written if self.is_whole else {}
            self.row_count = len(rows)
        else:
            self.row_count = cursor.rowcount
            self.first_id = cursor.lastrowid if self.connection.vendor == "mysql" else 0
        return result


def commit_clause(connection: Any) -> str:
    """What to add to the last statement of this `atomic()` block, to save a round trip."""
    return "; COMMIT" if _owns_transaction(connection) and _can_join_statements(connection) else ""


def _can_join_statements(connection: Any) -> bool:
    """Psycopg 3 can, where it binds the parameters itself and no other wrapper reads results."""
    return bool(
        connection.vendor == "postgresql"
        and connection.Database.__name__ == "psycopg"
        and not connection.execute_wrappers
        and binds_on_client(connection)
        # Only the driver's own BEGIN would set it.
        and "isolation_level" not in connection.settings_dict["OPTIONS"]
    )


def _owns_transaction(connection: Any) -> bool:
    return bool(connection.commit_on_exit and not connection.savepoint_ids)


def _take_over_begin(connection: Any) -> bool:
    """Keep the driver from sending BEGIN by itself, if it has yet to.

    It still sends COMMIT or ROLLBACK, and Django ends the block in autocommit anyway.
    """
    driver = connection.connection
    idle = connection.Database.pq.TransactionStatus.IDLE
    if not _owns_transaction(connection) or driver.pgconn.transaction_status != idle:
        return False
    driver.autocommit = True
    return True
