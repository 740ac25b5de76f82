"""Folding the pending rows of the statistics into those by minute, by hour and for all time.

A pending row is deleted in the transaction that adds it to the others, so a reader who takes both
kinds in one query sees each attempt exactly once.
"""

import time
from collections import defaultdict
from datetime import UTC, datetime

from django_jobs.db import clock
from django_jobs.db.connection import CHUNK_ROWS, chunks, short_transaction
from django_jobs.db.dialects import dialect
from django_jobs.housekeeping import ended
from django_jobs.models import Statistic, Watermark
from django_jobs.models.fields import to_utc
from django_jobs.models.statistics import Period
from django_jobs.store.figures import Figures

KEPT_FOR = {Period.MINUTE: 3 * 3600, Period.HOUR: 400 * 86400}

# A row's period, start, queue and job name.
type Key = tuple[int, datetime, str, str]


def roll_up() -> bool:
    """Fold in the pending rows. Returns whether there are more."""
    deadline = time.monotonic() + ended.TURN
    pending = Statistic.objects.filter(period=Period.PENDING).order_by("start")
    while pending.exists():
        now = clock.now()
        Watermark.objects.get_or_create({"reached": now, "created_at": now}, name="statistics")
        with short_transaction():
            # The lock on this row makes roll-ups take turns.
            Watermark.objects.filter(name="statistics").update(reached=now)
            _fold(rows := list(pending[:CHUNK_ROWS]))
        if len(rows) < CHUNK_ROWS:
            break
        if time.monotonic() > deadline:
            return True
    return False


def _fold(pending: list[Statistic]) -> None:
    sums: dict[Key, Figures] = defaultdict(Figures)
    for row in pending:
        figures = Figures.of(row)
        for period in (*KEPT_FOR, Period.ALL_TIME):
            sums[period, _start_of(period, row.start), row.queue_name, row.name].add(figures)
    replaced = [row.pk for row in pending]
    names = {row.name for row in pending}
    for period in {key[0] for key in sums}:
        starts = [key[1] for key in sums if key[0] == period]
        near = Statistic.objects.filter(period=period, start__range=(min(starts), max(starts)))
        for row in near.filter(name__in=names):
            if (key := (period, to_utc(row.start), row.queue_name, row.name)) in sums:
                sums[key].add(Figures.of(row))
                replaced.append(row.pk)
    for ids in chunks(replaced):
        dialect().delete(Statistic._meta.db_table, ids)
    Statistic.objects.bulk_create((f.as_row(*key) for key, f in sums.items()), batch_size=500)


def _start_of(period: int, moment: datetime) -> datetime:
    if period == Period.ALL_TIME:
        return ended.BEGINNING
    return datetime.fromtimestamp(to_utc(moment).timestamp() // period * period, UTC)
