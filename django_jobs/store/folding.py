"""Thinning out the jobs that wait for one key: `unique` folds them, and `once_per` drops them."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import reduce

from django_jobs import payload
from django_jobs.event import Event
from django_jobs.exceptions import PayloadError
from django_jobs.models.job import Stage
from django_jobs.options import Options
from django_jobs.store import gate, rows
from django_jobs.store.rows import Row

MERGED = "Merged"
# A debounced job runs after this many of its quiet periods, even if it is never quiet.
MAX_DEBOUNCES = 10


def fold(line: Sequence[Row], options: Options, now: datetime) -> list[Row]:
    """Fold a key's locked jobs, and return those that are left to cancel."""
    surplus = []
    for group in _groups(line):
        if len(group) > 1:
            surplus += _fold(group, options, now)
    return surplus


def drop(turn: gate.Pass, key: str, waiting: Sequence[Row], first_id: int) -> list[Row]:
    """Return the repeats of a `once_per` job, to be cancelled."""
    repeats = [row for row in waiting if row.id != first_id]
    dropped = [row for row in repeats if not row.batch_id]
    dropped += rows.lock_with_batches([row.id for row in repeats if row.batch_id], wait=False)
    if len(dropped) < len(repeats):
        turn.call_back(key, gate.LOCKED_FOR)
    for row in dropped:
        row.merged_into_id, row.last_error = first_id, f"Dropped as a repeat of job #{first_id}."
    return dropped


def _groups(line: Sequence[Row]) -> list[list[Row]]:
    groups: list[list[Row]] = []
    open_groups: dict[str | None, list[Row]] = {}
    for row in line:
        record = row.record_hash if row.event_action else None
        group = open_groups.get(record)
        if not _may_fold(row):
            # Updates do not merge across another event of their record.
            if record:
                open_groups.pop(record, None)
        # A job that has gone on to its limit cannot take arguments that belong to another limit.
        elif group and (
            group[0].stage == Stage.WAITS_FOR_KEY or group[0].limit_hash == row.limit_hash
        ):
            group.append(row)
        else:
            open_groups[record] = [row]
            groups.append(open_groups[record])
    return groups


def _may_fold(row: Row) -> bool:
    is_under_way = row.started_at or row.stage == Stage.BETWEEN_ATTEMPTS
    return not (is_under_way or row.batch_id or row.chain_id) and row.event_action in ("", "update")


def _fold(group: list[Row], options: Options, now: datetime) -> list[Row]:
    newest = max(group, key=lambda row: row.id)
    # The oldest survives, so that a key which is enqueued without pause keeps its place. Not so
    # a retried job: its saved steps and its idempotency key belong to its own arguments.
    survivor = next((row for row in group if not row.cause), newest)
    is_update = bool(newest.event_action)
    ids = [row.id for row in (group if is_update else (survivor, newest))]
    texts = dict(rows.select("id, payload", ids, "ORDER BY id"))
    text = _merge_updates(list(texts.values())) if is_update else texts[newest.id]
    if text is None:
        return []

    latest = now
    if options.debounce and survivor.stage == Stage.WAITS_FOR_KEY:
        latest = survivor.enqueued_at + timedelta(seconds=MAX_DEBOUNCES * options.debounce)
    merged = {
        "run_after": max(survivor.run_after, min(max(row.run_after for row in group), latest)),
        "priority_rank": min(row.priority_rank for row in group),
        "record_hash": newest.record_hash,
        "limit_hash": newest.limit_hash,
    }
    for name, value in merged.items():
        setattr(survivor, name, value)
    changes = merged if text == texts[survivor.id] else merged | {"payload": text}
    rows.dialect().update([survivor.id], {name: [value] for name, value in changes.items()})

    surplus = [row for row in group if row is not survivor]
    for row in surplus:
        row.merged_into_id, row.last_error = survivor.id, f"Merged into job #{survivor.id}."
    return surplus


def _merge_updates(texts: list[str]) -> str | None:
    try:
        parts = [payload.decode(text) for text in texts]
        events = [
            next(value for value in (*args, *kwargs.values()) if isinstance(value, Event))
            for args, kwargs, _ in parts
        ]
    except (PayloadError, StopIteration):
        # Left as they are, the damaged one fails with its reason and the others run.
        return None
    # The same primary key in two databases is two records.
    if len({event.using for event in events}) > 1:
        return None
    events[-1].changes = reduce(Event.followed_by, events).changes
    return payload.encode(*parts[-1])
