"""Reading the statistics. No query here touches the job table."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from typing import Any

from django.db.models import F, Max, QuerySet, Sum
from django.db.models.functions import Coalesce
from django.utils import timezone

from django_jobs.db import clock
from django_jobs.models import Statistic
from django_jobs.models.fields import to_utc
from django_jobs.models.statistics import Period
from django_jobs.store.figures import Figures

# The period of the rows that each span reads, and its number of points.
SPANS = {"hour": (Period.MINUTE, 60), "day": (Period.HOUR, 24), "month": (Period.HOUR, 30)}
_COUNTS = ("done", "failed", "cancelled", "retried")
_PEAKS = ("wait_max", "run_max")


@dataclass(frozen=True)
class Point:
    """What happened from `start` on. Times are seconds, over every attempt."""

    start: datetime
    # Jobs that ended.
    done: int
    failed: int
    cancelled: int
    wait_mean: float
    wait_max: float
    run_mean: float
    run_max: float
    # Attempts that failed and left their job another.
    retried: int = 0
    # The attempts that the times cover.
    runs: int = 0

    @property
    def errors(self) -> int:
        return self.failed + self.retried


@dataclass(frozen=True)
class RunTimes:
    """How long one job's attempts took from `start` on, in seconds. None if there were none."""

    start: datetime
    median: float | None
    p95: float | None


def series(span: str, queue_name: str | None = None, name: str | None = None) -> list[Point]:
    """The last hour by minute, day by hour or month by day, oldest first."""
    starts = _starts(span)
    parts: list[list[Mapping[str, Any]]] = [[] for _ in starts]
    for row in _sums(_rows(span, starts[0], queue_name, name), "start"):
        parts[bisect_right(starts, to_utc(row["start"])) - 1].append(row)
    return list(map(_point, starts, parts, strict=True))


def totals(span: str, queue_name: str | None = None, name: str | None = None) -> Point:
    start = _starts(span)[0]
    return _point(start, _sums(_rows(span, start, queue_name, name), "period"))


def by_name(span: str = "day", since: datetime | None = None) -> dict[str, Point]:
    """The totals of each job name, over the span or its part from `since` on."""
    start = since or _starts(span)[0]
    return {row["name"]: _point(start, [row]) for row in _sums(_rows(span, start), "name")}


def slowest(span: str = "day", limit: int = 10) -> list[tuple[str, Point]]:
    """The names of the jobs with the longest mean run, and their figures."""
    ran = [(name, point) for name, point in by_name(span).items() if point.runs]
    return sorted(ran, key=lambda pair: -pair[1].run_mean)[:limit]


def run_times(span: str, name: str) -> tuple[RunTimes, list[RunTimes]]:
    """One job's median and 95th percentile: over the whole span, and at each of its points."""
    starts = _starts(span)
    whole, parts = Figures(), [Figures() for _ in starts]
    for row in _rows(span, starts[0], name=name):
        whole.add(figures := Figures.of(row))
        parts[bisect_right(starts, to_utc(row.start)) - 1].add(figures)
    return _run_times(starts[0], whole), list(map(_run_times, starts, parts, strict=True))


def all_time() -> dict[tuple[str, str], Figures]:
    """Everything ever counted, by queue and job name. These figures only grow."""
    found: dict[tuple[str, str], Figures] = defaultdict(Figures)
    for row in Statistic.objects.filter(period__in=(Period.PENDING, Period.ALL_TIME)):
        found[row.queue_name, row.name].add(Figures.of(row))
    return dict(found)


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


def _rows(
    span: str, since: datetime, queue_name: str | None = None, name: str | None = None
) -> QuerySet[Statistic]:
    rows = Statistic.objects.filter(period__in=(Period.PENDING, SPANS[span][0]), start__gte=since)
    rows = rows.filter(queue_name=queue_name) if queue_name else rows
    return rows if name is None else rows.filter(name=name)


def _sums(rows: QuerySet[Statistic], by: str) -> list[Any]:
    figures: list[Any] = [Sum(name) for name in (*_COUNTS, "wait_total", "run_total")]
    figures += [Max(name) for name in _PEAKS]
    runs = Sum(Coalesce("timed", F("done") + F("failed")))
    return list(rows.values(by).annotate(*figures, runs=runs))


def _point(start: datetime, rows: Sequence[Mapping[str, Any]]) -> Point:
    def total(name: str) -> Any:
        return sum(row[name] for row in rows)

    runs = int(total("runs"))
    return Point(
        start=start,
        runs=runs,
        wait_mean=total("wait_total__sum") / (runs or 1),
        run_mean=total("run_total__sum") / (runs or 1),
        **{name: total(f"{name}__sum") for name in _COUNTS},
        wait_max=max((row["wait_max__max"] for row in rows), default=0.0),
        run_max=max((row["run_max__max"] for row in rows), default=0.0),
    )


def _run_times(start: datetime, figures: Figures) -> RunTimes:
    return RunTimes(start, figures.run.quantile(0.5), figures.run.quantile(0.95))
