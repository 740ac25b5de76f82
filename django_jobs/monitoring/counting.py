"""Counting jobs in bounded time, however many there are.

Each query sorts the way the state index does. Without that, a LIMIT tempts the planner into
scanning the table from its start, which is where the done jobs are.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

from django_jobs.db import clock
from django_jobs.db.connection import JOBS, fetch
from django_jobs.db.dialects import dialect

_IN_ORDER = "ORDER BY queue_name, priority_rank, group_hash, id"
# A retried job keeps its place, so the first in line need not have waited longest.
_FRONT = 200


def count(state: str, most: int, queue_name: str | None = None) -> int:
    """Not for done jobs, which are not in the index."""
    where, params = ("AND queue_name = %s", [queue_name]) if queue_name else ("", [])
    found = f"SELECT 1 AS one {_in_state(state)} {where} {_IN_ORDER} {dialect().limit(most)}"
    return int(fetch(f"SELECT COUNT(*) FROM ({found}) AS found", params)[0][0])


def count_done(most: int) -> tuple[int, int]:
    """Of the last `most` jobs to end: how many are done, and how many there are."""
    found = fetch(f"""
        SELECT COUNT(CASE WHEN state = 'done' THEN 1 END), COUNT(*) FROM (
            SELECT state FROM {JOBS} WHERE finished_at IS NOT NULL
            ORDER BY finished_at DESC {dialect().limit(most)}
        ) AS ended""")[0]
    return int(found[0]), int(found[1])


def tally(states: Iterable[str]) -> dict[str, Counter[str]]:
    """Exact counts by state and queue. Unlike the rest, it takes longer the more jobs there are."""
    query = "SELECT queue_name, COUNT(*) FROM {} WHERE state = '{}' GROUP BY queue_name"
    return {state: Counter(dict(fetch(query.format(JOBS, state)))) for state in states}


def queue_names(state: str) -> Iterator[str]:
    query, name = f"SELECT queue_name {_in_state(state)} AND queue_name > %s {_IN_ORDER}", ""
    while found := fetch(f"{query} LIMIT 1", [name]):
        yield (name := found[0][0])


def front(queue_name: str) -> Iterator[tuple[datetime, bool]]:
    """For the first queued jobs of each priority: when it fell due, and if a gate held it."""
    query = f"""SELECT priority_rank, {dialect().moment("run_after")}, stage
        {_in_state("queued")} AND queue_name = %s AND priority_rank > %s
        ORDER BY priority_rank, group_hash, id {dialect().limit(_FRONT)}"""
    rank = -(2**15)
    while found := fetch(query, [queue_name, rank]):
        yield from ((clock.read(due), bool(stage)) for _, due, stage in found)
        if len(found) < _FRONT:
            return
        rank = found[-1][0]


def failure_groups(most: int) -> list[Any]:
    """Name, cause, count, first time, last time and last id, over at most `most` failed jobs."""
    moment = dialect().moment
    groups = fetch(f"""
        SELECT name, cause, COUNT(*), {moment("MIN(at)")}, {moment("MAX(at)")}, MAX(id) FROM (
            SELECT name, cause, COALESCE(finished_at, enqueued_at) AS at, id {_in_state("failed")}
            ORDER BY queue_name DESC, priority_rank DESC, group_hash DESC, id DESC
            {dialect().limit(most)}
        ) AS failed GROUP BY name, cause""")
    return [(*row[:3], clock.read(row[3]), clock.read(row[4]), row[5]) for row in groups]


def _in_state(state: str) -> str:
    # A literal, or PostgreSQL could not tell that the partial index covers it.
    return f"FROM {dialect().by_state} WHERE state = '{state}'"
