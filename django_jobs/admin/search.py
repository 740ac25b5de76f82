"""Going through the job table where no index helps: newest first, and for a bounded time."""

import time
from collections.abc import Iterator

from django.db.models import F, Max, QuerySet

from django_jobs.admin.search_terms import TEXT_COLUMNS, Query
from django_jobs.db.connection import chunks
from django_jobs.models import Job

# How long one request searches. The page then asks for more by itself.
SECONDS = 0.12
BLOCK = 1000
WIDEST_WINDOW = 64 * BLOCK
# How many of the candidates are decoded between two looks at the clock.
DECODED = 200
# `+ 0` keeps the planner from walking the primary key past millions of newer jobs to reach a few.
NEWEST_FIRST = (F("pk") + 0).desc()


def first(
    jobs: QuerySet[Job], query: Query, before: int | None, wanted: int
) -> tuple[list[int], int | None]:
    """Up to `wanted` matches after any indexed ones, and the id to go on from if there is more."""
    deadline = time.monotonic() + SECONDS
    indexed, is_all = _indexed(jobs, query, wanted)
    ahead, found = [] if before else indexed, list[int]()
    for ids, reached in () if is_all else _scan(jobs, query, before):
        found += [pk for pk in ids if pk not in indexed]
        if len(found) > wanted:
            return ahead + found[:wanted], found[wanted - 1]
        if time.monotonic() > deadline and _highest_id(reached):
            return ahead + found, reached
    return ahead + found, None


def every(jobs: QuerySet[Job], query: Query) -> Iterator[list[int]]:
    """All matches, each once, however long that takes."""
    indexed, is_all = _indexed(jobs, query, BLOCK // 2)
    yield indexed
    for ids, _ in () if is_all else _scan(jobs, query, None):
        yield from chunks(pk for pk in ids if pk not in indexed)


def _indexed(jobs: QuerySet[Job], query: Query, most: int) -> tuple[list[int], bool]:
    """The matches that an index leads to, and whether the query means only those."""
    if (condition := query.by_index()) is None:
        return [], False
    newest = jobs.filter(condition).order_by(NEWEST_FIRST)
    ids = _matching(list(newest.values_list("pk", flat=True)[:most]), query)
    return ids, query.is_only_an_id or bool(ids and query.job_id)


def _scan(jobs: QuerySet[Job], query: Query, before: int | None) -> Iterator[tuple[list[int], int]]:
    """Yield the matches of one window of ids after another, each with the window's lowest id.

    A window bounds the work of one statement, on any database and whatever plan it picks.
    """
    candidates, width = jobs.filter(query.candidates()), BLOCK
    while top := _highest_id(before):
        started, low = time.monotonic(), max(0, top + 1 - width)
        window = candidates.filter(pk__range=(low, top))
        ids = sorted(window.values_list("pk", flat=True), reverse=True)
        if len(ids) < BLOCK / 2 and time.monotonic() - started < SECONDS / 4:
            width = min(2 * width, WIDEST_WINDOW)
        while query and len(ids) > DECODED:
            yield _matching(ids[:DECODED], query), ids[DECODED - 1]
            ids = ids[DECODED:]
        yield _matching(ids, query) if query else ids, low
        before = low


def _matching(ids: list[int], query: Query) -> list[int]:
    jobs = Job.objects.filter(pk__in=ids).only("payload", *TEXT_COLUMNS).iterator(100)
    return sorted((job.pk for job in jobs if query.matches(job)), reverse=True)


def _highest_id(before: int | None) -> int | None:
    older = Job.objects.all() if before is None else Job.objects.filter(pk__lt=before)
    highest: int | None = older.filter(pk__gt=0).aggregate(id=Max("pk"))["id"]
    return highest
