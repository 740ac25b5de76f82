"""Storing new jobs, in the caller's transaction."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from operator import attrgetter
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models.base import ModelState

from django_jobs.api.calls import Call, require_call
from django_jobs.db import clock
from django_jobs.db.base import insert_statement
from django_jobs.db.connection import chunks, current, write_transaction
from django_jobs.db.dialects import dialect
from django_jobs.engine import finalize
from django_jobs.events.orm import records
from django_jobs.models import Job
from django_jobs.models.fields import to_project, to_utc
from django_jobs.models.job import Stage
from django_jobs.store import rows
from django_jobs.store.wakeups import notify

_BLANK = {field.attname: field.get_default() for field in Job._meta.concrete_fields}
_ALWAYS = ("name", "queue_name", "payload")
# Left to the table's defaults where they can be, which makes the usual INSERT a short one.
_OPTIONAL = (
    *("priority_rank", "record_hash", "event_action", "key_hash", "limit_hash"),
    *("batch_id", "chain_id", "chain_index", "chain_length", "is_current"),
)
_optional = attrgetter(*_OPTIONAL)
_USUAL = tuple(_BLANK[name] for name in _OPTIONAL)
# Up to so many jobs, an INSERT for each takes no more round trips than one for all in a savepoint.
_FEW = 4


def insert_one(call: Call) -> Job:
    if _is_refused(call):
        return Job.objects.get(pk=_insert_failed([call])[0])
    db = current()
    job = _insert(call, db)
    notify({call.queue_name: job.state == "queued"}, db)
    return job


def insert_within(calls: list[Call], db: BaseDatabaseWrapper, may_commit: bool) -> None:
    """Store a write's jobs in its `atomic()` block. `may_commit` says that they end the block."""
    if len(calls) > _FEW or any(call.refusal for call in calls):
        insert_many(calls)
        return
    with db.cursor() as cursor:
        for call in calls:
            row = _row(call)
            then = records.commit_clause(db) if may_commit and call is calls[-1] else ""
            cursor.execute(insert_statement(*row) + then, dialect(db).values(row.values()))
            notify({call.queue_name: row["state"] == "queued"}, db)


def insert_chain(links: Sequence[Call]) -> list[Job]:
    with write_transaction():
        return [insert_one(links[0]), *(_insert(link, current()) for link in links[1:])]


def insert_many(calls: Iterable[Call]) -> int:
    count = 0
    queued: Counter[str] = Counter()
    with write_transaction():
        for chunk in chunks(calls, _size):
            count += len(chunk)
            if any(map(attrgetter("refusal"), chunk)):
                _insert_failed(list(filter(_is_refused, chunk)))
                chunk = [call for call in chunk if not _is_refused(call)]
            if chunk:
                columns = _columns(chunk)
                dialect().insert_many(columns)
                states = Counter(zip(columns["queue_name"], columns["state"], strict=True))
                for (queue_name, state), number in states.items():
                    queued[queue_name] += number if state == "queued" else 0
        notify(queued)
    return count


def _size(call: Call) -> int:
    return len((call if type(call) is Call else require_call(call, "enqueue_many()")).payload)


def _start(call: Call, now: datetime) -> tuple[datetime, str, int, datetime | None]:
    """A new job's `run_after`, state, stage and `wake_at`."""
    if call.run_after is None:
        due = now
    elif isinstance(call.run_after, datetime):
        due = to_utc(call.run_after)
    else:
        due = now + timedelta(seconds=call.run_after)
    run_after = max(due, now + timedelta(seconds=call.debounce)) if call.debounce else due
    if call.chain_index:
        return run_after, "blocked", Stage.OUTSIDE, None
    return run_after, *rows.place(call, due, now)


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


def _insert(call: Call, db: BaseDatabaseWrapper) -> Job:
    row = _row(call)
    row["id"] = dialect(db).insert_one(db, row)

    # Job(...) would take a tenth as long as the INSERT itself.
    job = Job.__new__(Job)
    job.__dict__ = _BLANK | row
    job.enqueued_at, job.run_after = to_project(job.enqueued_at), to_project(job.run_after)
    job.wake_at = job.wake_at and to_project(job.wake_at)
    job._state = ModelState()
    job._state.adding, job._state.db = False, db.alias
    return job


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

    starts, gates = [], set()
    for call in calls:
        run_after, state, stage, wake_at = _start(call, now)
        if stage:
            # One job is enough to call the gate to a key or a limit.
            gate = call.key_hash or call.limit_hash
            wake_at = None if gate in gates else wake_at
            gates.add(gate)
        starts.append((run_after, state, stage, wake_at))
    return columns | dict(zip(("run_after", *rows.PLACE), zip(*starts, strict=True), strict=True))


def _is_refused(call: Call) -> bool:
    return call.refusal is not None and call.chain_id is None and call.batch_id is None


def _insert_failed(calls: Sequence[Call]) -> list[int]:
    with write_transaction(savepoint=False):
        refusals = {_insert(call, current()).pk: call.refusal or ("", "") for call in calls}
        by_cause = defaultdict(list)
        for row in rows.lock(refusals, wait=True):
            cause, row.last_error = refusals[row.id]
            by_cause[cause].append(row)
        for cause, refused in by_cause.items():
            finalize.close(refused, "failed", cause)
    return list(refusals)
