"""Reading the statistics. No query here touches the job table."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from typing import Any

from django.db.models import Max, Sum
from django.utils import timezone

from django_jobs.db import clock
from django_jobs.housekeeping.rollup import HOUR, MINUTE, PEAKS, SUMS
from django_jobs.models import Statistic
from django_jobs.models.fields import to_utc

# The period of the rows that each span reads, and its number of points.
SPANS = {"hour": (MINUTE, 60), "day": (HOUR, 24), "month": (HOUR, 30)}


@dataclass(frozen=True)
class Point:
    """The jobs that ended from `start` on. Times are seconds, over the done and the failed."""

    start: datetime
    done: int
    failed: int
    cancelled: int
    wait_mean: float
    wait_max: float
    run_mean: float
    run_max: float


def series(span: str, queue_name: str | None = None) -> list[Point]:
    """The last hour by minute, day by hour or month by day, oldest first."""
    starts = _starts(span)
    parts: list[list[Mapping[str, Any]]] = [[] for _ in starts]
    for row in _figures(span, starts[0], "start", queue_name):
        parts[bisect_right(starts, to_utc(row["start"])) - 1].append(row)
    return list(map(_point, starts, parts))


def totals(span: str, queue_name: str | None = None) -> Point:
    start = _starts(span)[0]
    return _point(start, _figures(span, start, "period", queue_name))


def slowest(span: str = "day", limit: int = 10) -> list[tuple[str, Point]]:
    """The names of the jobs with the longest mean run, and their figures."""
    start = _starts(span)[0]
    found = [(row["name"], _point(start, [row])) for row in _figures(span, start, "name", None)]
    ran = [(name, point) for name, point in found if point.done + point.failed]
    return sorted(ran, key=lambda pair: -pair[1].run_mean)[:limit]


def _starts(span: str) -> list[datetime]:
    if span not in SPANS:
        raise ValueError(f'The span is "hour", "day" or "month", not {span!r}.')
    period, count = SPANS[span]
    ago = range(count - 1, -1, -1)
    if span == "month":
        zone = timezone.get_current_timezone()
        today = clock.now().astimezone(zone).date()
        return [to_utc(datetime.combine(today - timedelta(days), time(), zone)) for days in ago]
    last = clock.timestamp() // period
    return [datetime.fromtimestamp((last - number) * period, UTC) for number in ago]


def _figures(span: str, since: datetime, by: str, queue_name: str | None) -> list[Any]:
    rows = Statistic.objects.filter(period=SPANS[span][0], start__gte=since)
    rows = rows.filter(queue_name=queue_name) if queue_name else rows
    figures: list[Any] = [Sum(name) for name in SUMS] + [Max(name) for name in PEAKS]
    return list(rows.values(by).annotate(*figures))


def _point(start: datetime, rows: Sequence[Mapping[str, Any]]) -> Point:
    done, failed, cancelled, wait, run = (sum(r[f"{name}__sum"] for r in rows) for name in SUMS)
    wait_max, run_max = (max((r[f"{name}__max"] for r in rows), default=0.0) for name in PEAKS)
    ran = done + failed or 1
    return Point(start, done, failed, cancelled, wait / ran, wait_max, run / ran, run_max)
