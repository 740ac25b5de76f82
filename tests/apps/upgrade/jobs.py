"""Jobs that run on 1.0 too, where `tests.upgrade.record` leaves them half way."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

from django.utils import translation

from django_jobs import Event, Fail, Limit, current_job, job

VALUES = [
    *(None, True, -7, 2**2100, 1e16, "ü\0✓", "\ud83d\ude00", b"\xff\0", Decimal("1.10")),
    *(UUID(int=5), date(2027, 1, 2), time(9, 30), timedelta(days=1, microseconds=1)),
    datetime(2027, 1, 2, tzinfo=UTC),
    datetime(2027, 10, 31, 2, 30, tzinfo=ZoneInfo("Europe/Amsterdam"), fold=1),
    *([1, [2]], (1, (2,)), {1, 2}, frozenset("a"), {"a": {"$": 1}}, {(1, 2): "pair"}),
]
ran = []
# While this holds anything, the jobs that can fail do.
broken = []


@job
def echo(value):
    return value


@job
def note(label):
    if broken and label.startswith("fragile"):
        raise Fail("It is broken.")
    ran.append(label)


@job
def language():
    return translation.get_language()


@job(ordered=True)
def heard(event: Event):
    ran.append((event.action, event.data["title"], event.changes))


@job(ordered=True, key="all", backoff=60)
def in_order(number):
    if broken:
        raise ValueError("Not yet.")
    ran.append(f"in order {number}")


@job(unique=True, key="{key}")
def stepping(key, label):
    answer = current_job().step("first", lambda: f"step of {label}" + (" on 1.0" if broken else ""))
    if broken:
        raise Fail("It is broken.")
    return answer


@job(once_per=3600, key="{key}")
def once(key):
    pass


@job(limit=Limit("upgrade", rate="2/h", concurrency=1))
def metered():
    pass
