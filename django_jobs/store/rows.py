"""Jobs as the store handles them: locked by id, changed in Python, and saved as a set."""

from array import array
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime
from itertools import groupby, starmap
from operator import attrgetter
from typing import Any

from django.db.models import QuerySet

from django_jobs.db import clock
from django_jobs.db.base import commas
from django_jobs.db.connection import CHUNK_ROWS, JOBS, chunks, fetch
from django_jobs.db.dialects import dialect
from django_jobs.models import Attempt, Signal, Step
from django_jobs.models.mail import MailChunk
from django_jobs.models.states import WAITS, StopRequest
from django_jobs.store.outcomes import Outcome

# Seconds until a worker comes back for a row that someone else has locked.
LOCKED_FOR = 0.1


@dataclass(slots=True)
class Row:
    """The columns that decide what becomes of a job. The moments come first."""

    enqueued_at: datetime
    run_after: datetime
    started_at: datetime | None
    finished_at: datetime | None
    wake_at: datetime | None
    id: int
    name: str
    queue_name: str
    state: str
    priority_rank: int
    record_hash: str | None
    scope_hash: int | None
    event_action: str
    attempts: int
    snoozes: int
    refunds: int
    claim: int | None
    stop_request: int
    solo: bool
    last_error: str
    cause: str
    failure_hash: int | None
    key_hash: str | None
    limit_hash: str | None
    group_hash: int
    stage: int
    merged_into_id: int | None
    batch_id: int | None
    chain_id: int | None
    chain_index: int
    chain_length: int
    is_current: bool
    earlier_attempts: int
    was_started: bool
    reason: int
    crashes: int
    # Not a column: how the attempt ended, while that is being recorded.
    outcome: Outcome | None = field(default=None, init=False)

    @property
    def is_waiting(self) -> bool:
        """Whether it is a workflow that sleeps, or waits for a signal or for its children."""
        return self.state == "scheduled" and self.reason in WAITS

    @property
    def is_stopping(self) -> bool:
        """Whether it has been cancelled, and its worker has yet to stop it."""
        return self.state == "running" and self.stop_request == StopRequest.CANCEL

    @property
    def starts(self) -> int:
        """How often it has started since it was enqueued or retried, not counting this claim."""
        return self.attempts + self.snoozes + self.refunds - (self.state == "running")


_COLUMNS = [column.name for column in fields(Row) if column.init]
_MOMENTS = 5


def lock(ids: Collection[int], wait: bool) -> list[Row]:
    """Lock jobs in the order of their ids. Without `wait`, those that others hold are left out."""
    return read(ids, dialect().for_update(wait)) if ids else []


def read(ids: Collection[int], locking: str = "") -> list[Row]:
    columns = ", ".join([*map(dialect().moment, _COLUMNS[:_MOMENTS]), *_COLUMNS[_MOMENTS:]])
    found: list[Any] = [
        [value and clock.read(value) for value in row[:_MOMENTS]] + list(row[_MOMENTS:])
        for chunk in chunks(sorted(ids))
        for row in select(columns, chunk, f"ORDER BY id {locking}")
    ]
    return list(starmap(Row, found))


def lock_with_batches(ids: Collection[int], wait: bool) -> list[Row]:
    """Lock jobs that may end or come back, after the batches that count them."""
    return lock(_lock_batches_of(ids, wait), wait)


def reserve(ids: Iterable[int]) -> None:
    """Lock many jobs and their batches without reading them, faster than workers can claim."""
    for chunk in chunks(sorted(_lock_batches_of(ids, wait=True))):
        select("id", chunk, f"ORDER BY id {dialect().for_update(wait=True)}")


def select(columns: str, ids: Collection[int], suffix: str = "") -> list[Any]:
    sql = dialect()
    return (
        fetch(f"SELECT {columns} FROM {sql.by_id} WHERE {sql.has_id(ids)} {suffix}") if ids else []
    )


def save(rows: Sequence[Row], *names: str) -> None:
    for chunk in chunks(rows):
        columns = {name: list(map(attrgetter(name), chunk)) for name in names}
        dialect().update([row.id for row in chunk], columns)


def remove(ids: Collection[int]) -> int:
    """Delete jobs that have ended, with all that belongs to them."""
    sql, count = dialect(), 0
    for chunk in chunks(ids):
        for model in (Attempt, Step, Signal, MailChunk):
            query = f"SELECT id FROM {model._meta.db_table} WHERE job_id IN ({commas(chunk)})"
            for parts in chunks(part_id for (part_id,) in fetch(query)):
                sql.delete(model._meta.db_table, parts)
        count += sql.delete(JOBS, chunk)
    return count


def highest_id() -> int:
    return int(fetch(f"SELECT MAX(id) FROM {JOBS}")[0][0] or 0)


def ids_of(found: QuerySet[Any]) -> array[int]:
    """The ids that match now, ascending and each once, whatever the queryset's order and joins."""
    ids = sorted(found.values_list("pk", flat=True).iterator(10 * CHUNK_ROWS))
    return array("q", (row_id for row_id, _ in groupby(ids)))


def _lock_batches_of(ids: Iterable[int], wait: bool) -> list[int]:
    """Lock the batches of these jobs. Returns the jobs, less those whose batch another holds."""
    batch_of = dict(found for chunk in chunks(ids) for found in select("id, batch_id", chunk))
    sql, held = dialect(), set()
    table = sql.by_id.replace(JOBS, "django_jobs_batch")
    for chunk in chunks(sorted(set(batch_of.values()) - {None})):
        query = f"SELECT id FROM {table} WHERE {sql.has_id(chunk)} ORDER BY id"
        if len(locked := fetch(f"{query} {sql.for_update(wait)}")) < len(chunk):
            held |= set(fetch(query)) - set(locked)
    return [job_id for job_id, batch_id in batch_of.items() if (batch_id,) not in held]
