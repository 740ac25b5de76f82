"""Storing new jobs, in the caller's transaction."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from operator import attrgetter
from typing import Any

from django.conf import settings
from django.db.backends.base.base import BaseDatabaseWrapper

from django_jobs.api.calls import Call
from django_jobs.db import clock
from django_jobs.db.base import insert_statement
from django_jobs.db.connection import chunks
from django_jobs.db.dialects import dialect
from django_jobs.internals.objects import as_loaded
from django_jobs.models import Job
from django_jobs.models.fields import to_project, to_utc
from django_jobs.store import transitions
from django_jobs.store.wakeups import notify

_BLANK = {field.attname: field.get_default() for field in Job._meta.concrete_fields}
_ALWAYS = ("name", "queue_name", "payload")
_MOMENTS = ("enqueued_at", "run_after", "wake_at")
# Left to the table's defaults where they can be, which makes the usual INSERT a short one.
_OPTIONAL = (
    *("priority_rank", "record_hash", "event_action", "key_hash", "limit_hash", "group_hash"),
    *("scope_hash", "batch_id", "chain_id", "chain_index", "chain_length", "is_current"),
)
_optional = attrgetter(*_OPTIONAL)
_USUAL = tuple(_BLANK[name] for name in _OPTIONAL)


def insert_one(call: Call, db: BaseDatabaseWrapper) -> Job:
    """Store a job and return it. The caller notifies the driver."""
    row = _row(call)
    row["id"] = dialect(db).insert_one(db, row)
    if not settings.USE_TZ:
        row |= {name: to_project(row[name]) for name in _MOMENTS if row.get(name)}
    # Job(...) would add a tenth to the benchmark's "Enqueue one".
    return as_loaded(Job, _BLANK | row, db.alias)


def insert_each(calls: Sequence[Call], db: BaseDatabaseWrapper, then: str = "") -> None:
    """Store a few jobs with a statement each. The SQL in `then` shares the last round trip."""
    with db.cursor() as cursor:
        for call in calls:
            row = _row(call)
            statement = insert_statement(*row) + (then if call is calls[-1] else "")
            cursor.execute(statement, dialect(db).values(row.values()))
            notify({call.queue_name: row["state"] == "queued"}, db)


def insert_many(calls: Iterable[Call]) -> None:
    """Store any number of jobs with a statement for each chunk, in the caller's transaction."""
    queued: Counter[str] = Counter()
    for chunk in chunks(calls, lambda call: len(call.payload)):
        columns = _columns(chunk)
        dialect().insert_many(columns)
        states = Counter(zip(columns["queue_name"], columns["state"], strict=True))
        for (queue_name, state), number in states.items():
            queued[queue_name] += number if state == "queued" else 0
    if queued:
        notify(queued)


def _start(call: Call, now: datetime) -> tuple[datetime, str, int, datetime | None]:
    """A new job's `run_after`, state, stage and `wake_at`."""
    if call.run_after is None:
        due = now
    elif isinstance(call.run_after, datetime):
        due = to_utc(call.run_after)
    else:
        due = now + timedelta(seconds=call.run_after)
    run_after = max(due, now + timedelta(seconds=call.debounce)) if call.debounce else due
    return run_after, *transitions.first_position(call, due, now)


def _row(call: Call) -> dict[str, Any]:
    now = clock.now()
    run_after, state, stage, wake_at = _start(call, now)
    row: dict[str, Any] = {
        "name": call.name,
        "queue_name": call.queue_name,
        "payload": call.payload,
        "state": state,
        "enqueued_at": now,
        "run_after": run_after,
    }
    if state != "queued":
        row |= {"stage": stage, "wake_at": wake_at}
    if (given := _optional(call)) != _USUAL:
        row |= {n: v for n, v, usual in zip(_OPTIONAL, given, _USUAL, strict=True) if v != usual}
    return row


def _columns(calls: list[Call]) -> dict[str, Sequence[Any]]:
    now, count = clock.now(), len(calls)
    columns: dict[str, Sequence[Any]] = {n: list(map(attrgetter(n), calls)) for n in _ALWAYS}
    for name in _OPTIONAL:
        values = list(map(attrgetter(name), calls))
        if values.count(_BLANK[name]) < count:
            columns[name] = values
    columns["enqueued_at"] = [now] * count
    waits = columns.keys() & {"key_hash", "limit_hash", "chain_index"}
    if not waits and all(call.run_after is None for call in calls):
        return columns | {"run_after": [now] * count, "state": ["queued"] * count}

    run_after, state, stage, wake_at = zip(*[_start(call, now) for call in calls], strict=True)
    return columns | {
        "run_after": run_after,
        "state": state,
        "stage": stage,
        "wake_at": transitions.one_wake_for_each_line(calls, stage, wake_at),
    }
