"""The INFO line for each recorded outcome. Failures are logged by `engine.reporting`."""

import logging
from collections.abc import Iterable

from django_jobs import logs
from django_jobs.db import clock
from django_jobs.store.outcomes import Kind, Report
from django_jobs.store.rows import Row
from django_jobs.utils.durations import spell
from django_jobs.utils.text import one_line

logger = logging.getLogger("django_jobs")

_ENDINGS = {
    Kind.SNOOZE: "snoozed",
    Kind.SUSPENDED: "suspended",
    Kind.INTERRUPTED: "interrupted",
    Kind.SUSPECT: "interrupted",
}


def write(done: Iterable[Report], others: Iterable[tuple[Report, Row]]) -> None:
    for report in done:
        took = _duration(report)
        about = logs.about(report.id, report.name, report.queue_name, report.attempt)
        extra = about | logs.ending("done", took)
        logger.info("%s #%s done in %s", report.name, report.id, spell(took), extra=extra)
    for report, row in others:
        if what := _what_became_of(report.outcome.kind, row):
            extra = logs.about(row.id, row.name, row.queue_name, report.attempt or row.attempts)
            ending = "cancelled" if row.state == "cancelled" else _ENDINGS.get(report.outcome.kind)
            if ending:
                extra |= logs.ending(ending, _duration(report))
            logger.info("%s #%s %s", one_line(row.name), row.id, what, extra=extra)


def _what_became_of(kind: Kind, row: Row) -> str:
    if row.state == "cancelled":
        return f"cancelled: {one_line(row.last_error)}"
    if row.state == "failed" or kind in (Kind.UNSTARTED, Kind.NO_ROOM):
        return ""
    if kind is Kind.SUSPENDED:
        return "waits"
    if row.state == "blocked" and row.limit_hash:
        return "waits for its limit"
    wait = spell(max((row.wake_at or row.run_after).timestamp() - clock.timestamp(), 0))
    return f"runs again in {wait} ({'snoozed' if kind is Kind.SNOOZE else one_line(row.cause)})"


def _duration(report: Report) -> float:
    return (report.ended - report.started) / 1e9 if report.started else 0
