"""Walking through ended jobs in the order in which they ended, a window at a time."""

from datetime import UTC, datetime
from typing import Any

from django_jobs.db import clock
from django_jobs.db.connection import fetch
from django_jobs.db.dialects import dialect

BEGINNING = datetime(1970, 1, 1, tzinfo=UTC)
# A maintenance task gives way to the others after this many seconds.
TURN = 5


def window(after: datetime, until: datetime, size: int) -> tuple[datetime, int]:
    """Where a window of about `size` jobs ends, and how many it holds at least."""
    inner, params = within("finished_at", after, until)
    edge, count = fetch(
        f"SELECT {dialect().moment('MAX(finished_at)')}, COUNT(*)"
        f" FROM ({inner} ORDER BY finished_at LIMIT {size}) AS part",
        params,
    )[0]
    return until if count < size else clock.read(edge), count


def within(columns: str, after: datetime, until: datetime) -> tuple[str, list[Any]]:
    sql = dialect()
    table = sql.by_index("djobs_finished")
    query = f"SELECT {columns} FROM {table} WHERE finished_at > %s AND finished_at <= %s"
    return query, sql.values([after, until])
