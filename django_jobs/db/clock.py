"""The database's clock, which is the only one that workers and web processes share."""

import sys
import time
from datetime import UTC, datetime, timedelta
from typing import Any

from django_jobs.db.connection import current
from django_jobs.internals.transactions import is_broken

_QUERIES = {
    "postgresql": "SELECT date_part('epoch', clock_timestamp())",
    "mysql": "SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) / 1e6",
}
_GOOD_FOR = 30
# By the monotonic clock. The models import this module, so it is early in loading the project.
IMPORTED_AT = time.monotonic()

# This machine's wall and monotonic clocks when we last asked, and how far the database was ahead.
_reading = (0.0, 0.0, 0.0)


def timestamp() -> float:
    wall, (wall_then, steady_then, ahead) = time.time(), _reading
    age = wall - wall_then
    # The wall clock and the monotonic one drift apart when the time is set or the machine sleeps.
    if age > _GOOD_FOR or abs(time.monotonic() - steady_then - age) > 0.05:
        return _ask()
    return wall + ahead


def now() -> datetime:
    return datetime.fromtimestamp(timestamp(), UTC)


def after(seconds: float) -> datetime:
    return now() + timedelta(seconds=seconds)


def monotonic_offset() -> int:
    """What to add to a `time.monotonic_ns()` to get the database's time in nanoseconds."""
    return int(timestamp() * 1e9) - time.monotonic_ns()


def read(value: Any) -> datetime:
    """A moment as a raw query returns it. A hand-edited one, like 'infinity', does not raise."""
    try:
        if isinstance(value, float):
            return datetime.fromtimestamp(value, UTC)
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(value)
    except ValueError, TypeError, OverflowError:
        moment = datetime(9000 if isinstance(value, float) and value > 0 else 1970, 1, 1)
    return moment.replace(tzinfo=UTC)


def _is_faked() -> bool:
    """Whether a test has moved the time, which the database's clock would not follow."""
    machine = sys.modules.get("time_machine")
    travelling = machine is not None and machine.escape_hatch.is_travelling()
    return travelling or getattr(time.time, "__module__", "") == "freezegun.api"


def _ask() -> float:
    global _reading
    db, ahead = current(), 0.0
    if is_broken(db):
        # The query would fail, and its error would hide the one that broke the transaction.
        return time.time() + _reading[2]
    if (query := _QUERIES.get(db.vendor)) and not _is_faked():
        # The driver's own cursor keeps this occasional query out of users' query counts.
        with db.cursor() as wrapper, db.wrap_database_errors:
            before = time.time()
            wrapper.cursor.execute(query)
            theirs = float(wrapper.cursor.fetchone()[0])
            # The least offset that explains the answer, which is none if the clocks agree.
            ahead = theirs - min(max(theirs, before), time.time())
    _reading = (time.time(), time.monotonic(), ahead)
    return _reading[0] + ahead
