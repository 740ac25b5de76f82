"""Counting each ended job once. A bookmark moves in the transaction that adds the counts.

A worker may record an outcome long after the job ended, and so behind the bookmark. Such a job is
still running in the table as the bookmark passes, so it is noted there and counted by its id.
"""

from __future__ import annotations

import time
from datetime import UTC, datetime, timedelta
from typing import Any

from django_jobs.db import clock
from django_jobs.db.base import commas
from django_jobs.db.connection import chunks, current, fetch, short_transaction
from django_jobs.db.dialects import dialect
from django_jobs.housekeeping import ended
from django_jobs.models import Job, Statistic, Watermark
from django_jobs.models.fields import to_utc

MINUTE, HOUR = 60, 3600
KEPT_FOR = {MINUTE: 3 * HOUR, HOUR: 400 * 24 * HOUR}
WINDOW = 20_000
# Cancelling stamps a job a moment before it commits.
MARGIN = timedelta(seconds=5)
SUMS = ("done", "failed", "cancelled", "wait_total", "run_total")
PEAKS = ("wait_max", "run_max")

# Seconds and whole minutes since 1970.
_EPOCH = {
    "postgresql": ("date_part('epoch', {0})", "floor(date_part('epoch', {0}) / 60)"),
    "mysql": (
        "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {0}) / 1e6",
        "TIMESTAMPDIFF(MINUTE, '1970-01-01', {0})",
    ),
    # SQLite's date functions round to milliseconds.
    "sqlite": (
        "(strftime('%%s', substr({0}, 1, 19)) + substr({0}, 20))",
        "strftime('%%s', substr({0}, 1, 19)) / 60",
    ),
}


def counted() -> tuple[datetime, set[int]]:
    """Until when the jobs are counted, and the ids of those that are not."""
    mark = Watermark.objects.filter(name="statistics").first() or Watermark(reached=ended.BEGINNING)
    return to_utc(mark.reached), set(map(int, mark.stragglers.split()))


def roll_up() -> bool:
    """Count the jobs that have ended since the last time. Returns whether there are more."""
    deadline, until = time.monotonic() + ended.TURN, clock.now() - MARGIN
    while time.monotonic() < deadline:
        after, stragglers = counted()
        if after >= until:
            return False
        edge, count = ended.window(after, until, WINDOW)
        if not (count or stragglers):
            return False
        _count(after, edge, stragglers)
    return True


def _count(after: datetime, until: datetime, stragglers: set[int]) -> None:
    if after == ended.BEGINNING:
        first = Watermark(name="statistics", reached=after, created_at=clock.now())
        Watermark.objects.bulk_create([first], ignore_conflicts=True)
    started = Job.objects.filter(state="running", started_at__lte=until)
    running = set(started.values_list("id", flat=True))
    query, params = ended.within(_columns(), after, until)
    found = _measure(f"{query} AND id NOT IN ({commas({0, *running, *stragglers})})", params)
    if late := stragglers - running:
        sql = dialect()
        # COALESCE keeps the planner to the ids.
        where = f"{sql.has_id(late)} AND COALESCE(finished_at <= %s, FALSE)"
        found += _measure(f"SELECT {_columns()} FROM {sql.by_id} WHERE {where}", params[1:])
    with short_transaction():
        # If someone else has counted this window meanwhile, nothing matches.
        unmoved = Watermark.objects.filter(name="statistics", reached=after)
        if unmoved.update(reached=until, stragglers=" ".join(map(str, running))):
            _add(found)


def _columns() -> str:
    second, minute = _EPOCH[current().vendor]

    def between(start: str, end: str) -> str:
        return (
            f"CASE WHEN state <> 'cancelled' AND {end} > {start}"
            f" THEN {second.format(end)} - {second.format(start)} ELSE 0 END"
        )

    wait, run = between("run_after", "started_at"), between("started_at", "finished_at")
    counts = ", ".join(f"COUNT(CASE WHEN state = '{state}' THEN 1 END)" for state in SUMS[:3])
    return (
        f"{minute.format('finished_at')}, queue_name, name, {counts},"
        f" SUM({wait}), SUM({run}), MAX({wait}), MAX({run})"
    )


def _measure(query: str, params: list[Any]) -> list[Statistic]:
    return [
        Statistic(
            period=period,
            start=datetime.fromtimestamp(start, UTC),
            queue_name=queue_name,
            name=name,
            **dict(zip(SUMS + PEAKS, figures, strict=True)),
        )
        for number, queue_name, name, *figures in fetch(f"{query} GROUP BY 1, 2, 3", params)
        for period, kept_for in KEPT_FOR.items()
        if (start := number * MINUTE // period * period) > clock.timestamp() - kept_for
    ]


def _add(found: list[Statistic]) -> None:
    stored: list[Statistic] = []
    for period in {row.period for row in found}:
        starts = [row.start for row in found if row.period == period]
        stored += Statistic.objects.filter(period=period, start__range=(min(starts), max(starts)))
    totals: dict[tuple[object, ...], Statistic] = {}
    replaced = []
    for row in [*found, *stored]:
        key = (row.period, to_utc(row.start), row.queue_name, row.name)
        if key in totals:
            for name in SUMS + PEAKS:
                both = getattr(totals[key], name), getattr(row, name)
                setattr(totals[key], name, sum(both) if name in SUMS else max(both))
            replaced += [row.pk] if row.pk else []
        elif not row.pk:
            totals[key] = row
    for ids in chunks(replaced):
        Statistic.objects.filter(pk__in=ids).delete()
    Statistic.objects.bulk_create(totals.values(), batch_size=500)
