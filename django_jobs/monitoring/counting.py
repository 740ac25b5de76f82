"""Counting jobs in bounded time, however many there are.

Each query sorts the way an index does. Without that, a LIMIT tempts the planner into scanning the
table from its start, which is where the done jobs are.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from django.utils.formats import number_format

from django_jobs.db import clock
from django_jobs.db.base import commas
from django_jobs.db.connection import JOBS, fetch
from django_jobs.db.dialects import dialect
from django_jobs.models.job import CLAIM_ORDER, Job
from django_jobs.models.states import WAITS, Reason
from django_jobs.store import rows

_IN_ORDER = f"ORDER BY {', '.join(CLAIM_ORDER)}"
# How many jobs at the front of a queue are read for its longest wait. A retried job keeps its
# place, so the first in line need not have waited longest.
_FRONT = 200
# How many of the jobs that wake first are searched for retries. Those are due within the hour
# unless a job says otherwise, so they are among the first.
_SOONEST = 10_000
# How many of the jobs that ended last are searched for expired ones.
_LATEST = 2000


class Count(int):
    """A number of jobs. Unless it is `exact`, there are at least that many."""

    exact = True

    @classmethod
    def of(cls, found: int, cap: int | None = None, exact: bool = True) -> Count:
        count = cls(found if cap is None else min(found, cap))
        count.exact = exact and count == found
        return count

    @property
    def text(self) -> str:
        return f"{self:,}" if self.exact else f"{self:,}+"

    @property
    def localized(self) -> str:
        return number_format(int(self), force_grouping=True) + ("" if self.exact else "+")

    def __str__(self) -> str:
        return self.text


class Retries(NamedTuple):
    """The jobs of one queue and name that wait for their next attempt."""

    queue_name: str
    name: str
    jobs: Count
    # The earliest start of one of their failed attempts, and the earliest enqueue.
    started_at: datetime
    enqueued_at: datetime


def count(state: str, most: int, queue_name: str | None = None) -> tuple[int, int | None]:
    """How many jobs are in a state other than done, and the lowest of their ids."""
    where, params = ("AND queue_name = %s", [queue_name]) if queue_name else ("", [])
    found = f"SELECT id {_in_state(state)} {where} {_IN_ORDER} {dialect().limit(most)}"
    [(number, first_id)] = fetch(f"SELECT COUNT(*), MIN(id) FROM ({found}) AS found", params)
    return int(number), first_id


def count_done(most: int, is_from_oldest: bool = False) -> tuple[int, int]:
    """Of the last or first `most` jobs to end: how many are done, and how many there are."""
    found = fetch(f"""
        SELECT COUNT(CASE WHEN state = 'done' THEN 1 END), COUNT(*) FROM (
            SELECT state FROM {JOBS} WHERE finished_at IS NOT NULL
            ORDER BY finished_at {"ASC" if is_from_oldest else "DESC"} {dialect().limit(most)}
        ) AS ended""")[0]
    return int(found[0]), int(found[1])


def exact_counts(states: Iterable[str]) -> dict[str, Counter[str]]:
    """Counts by state and queue. Unlike the rest, it takes longer the more jobs there are."""
    query = "SELECT queue_name, COUNT(*) FROM {} WHERE state = '{}' GROUP BY queue_name"
    return {state: Counter(dict(fetch(query.format(JOBS, state)))) for state in states}


def queue_names(state: str) -> Iterator[str]:
    query, name = f"SELECT queue_name {_in_state(state)} AND queue_name > %s {_IN_ORDER}", ""
    while found := fetch(f"{query} LIMIT 1", [name]):
        yield (name := found[0][0])


def longest_waiting(state: str, queue_name: str, first_id: int) -> Iterator[tuple[datetime, int]]:
    """The due time and stage of each job that may have waited longest in this state and queue.

    Those are the job with the lowest id, and the first few of each priority.
    """
    columns = f"priority_rank, {dialect().moment('run_after')}, stage"
    query = f"""SELECT {columns} {_in_state(state)} AND queue_name = %s AND priority_rank > %s
        ORDER BY {", ".join(CLAIM_ORDER[1:])} {dialect().limit(_FRONT)}"""
    found = fetch(query, [queue_name, -(2**15)])
    if len(found) == _FRONT:
        yield from ((clock.read(due), stage) for _, due, stage in rows.select(columns, [first_id]))
    while found:
        yield from ((clock.read(due), stage) for _, due, stage in found)
        found = fetch(query, [queue_name, found[-1][0]]) if len(found) == _FRONT else []


def longest_blocked(queue_name: str, most: int) -> list[tuple[datetime, int]]:
    """The earliest due time at each stage, among a queue's first `most` blocked jobs.

    It looks further than `longest_waiting`, whose few jobs may all be later links of chains.
    """
    sql = dialect()
    query = f"""
        SELECT {sql.moment("MIN(run_after)")}, stage FROM (
            SELECT run_after, stage {_in_state("blocked")} AND queue_name = %s
            {_IN_ORDER} {sql.limit(most)}
        ) AS front GROUP BY stage"""
    return [(clock.read(due), stage) for due, stage in fetch(query, [queue_name])]


def expired(since: datetime) -> Counter[str]:
    """By name, how many of the last jobs to end have expired."""
    ended = Job.objects.filter(finished_at__gte=since).order_by("-finished_at")
    found = ended.values_list("name", "state", "reason")[:_LATEST]
    return Counter(name for name, *how in found if how == ["cancelled", Reason.EXPIRED])


def retries() -> list[Retries]:
    sql = dialect()
    groups = fetch(f"""
        SELECT queue_name, name, is_retry, COUNT(*),
            {sql.moment("MIN(started_at)")}, {sql.moment("MIN(enqueued_at)")}
        FROM (
            SELECT queue_name, name, COALESCE(started_at, enqueued_at) AS started_at, enqueued_at,
                (state = 'scheduled' AND attempts > 0 AND last_error <> ''
                    AND reason NOT IN ({commas(WAITS)})) AS is_retry
            FROM {JOBS} WHERE wake_at IS NOT NULL ORDER BY wake_at {sql.limit(_SOONEST)}
        ) AS soonest GROUP BY queue_name, name, is_retry""")
    exact = sum(group[3] for group in groups) < _SOONEST
    return [
        Retries(queue_name, name, Count.of(jobs, exact=exact), *map(clock.read, moments))
        for queue_name, name, is_retry, jobs, *moments in groups
        if is_retry
    ]


def _in_state(state: str) -> str:
    # A literal, or PostgreSQL could not tell that the partial index covers it.
    return f"FROM {dialect().by_state} WHERE state = '{state}'"
