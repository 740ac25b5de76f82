"""Thinning out the jobs that wait for one key: `unique` folds them, and `once_per` drops them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import reduce

from django_jobs.api import registry
from django_jobs.concurrency import admission
from django_jobs.db.connection import chunks
from django_jobs.db.dialects import dialect
from django_jobs.exceptions import PayloadError
from django_jobs.models import Timer
from django_jobs.models.job import Reason, Stage
from django_jobs.serialization import payload
from django_jobs.serialization.event import Event
from django_jobs.store import rows
from django_jobs.store.rows import Row
from django_jobs.store.transitions import Ending

MERGED = Ending("cancelled", "Merged", reason=Reason.MERGED)
# A debounced job runs after this many of its quiet periods, even if it is never quiet.
MAX_DEBOUNCES = 10


def merge(lines: Iterable[Sequence[Row]], now: datetime) -> list[Row]:
    """Fold the locked jobs of each key, and return those that are left to cancel."""
    groups = [group for line in lines for group in _groups(line) if len(group) > 1]
    surplus: list[Row] = []
    # A few at a time, since payloads may be large.
    for start in range(0, len(groups), 25):
        surplus += _merge(groups[start : start + 25], now)
    return surplus


def drop(turn: admission.Pass, lines: Mapping[str, Sequence[Row]]) -> list[Row]:
    """Let one waiting job shut each open `once_per` key, and return the repeats to cancel."""
    if not lines:
        return []
    shut = Timer.objects.filter(subject__in=lines, due_at__gt=turn.now, job_id__isnull=False)
    firsts = dict(shut.values_list("subject", "job_id"))
    repeats = []
    for key, line in lines.items():
        if key not in firsts:
            firsts[key] = line[0].id
            turn.call_back(
                key,
                registry.options_of(line[0].name).once_per or 0,
                kind=Timer.Kind.ONCE_PER,
                job_id=line[0].id,
            )
        for row in line:
            if row.id != firsts[key]:
                row.merged_into_id = firsts[key]
                row.last_error = f"Dropped as a repeat of job #{firsts[key]}."
                repeats.append(row)
    members = {row.id for row in repeats if row.batch_id}
    busy = members - {row.id for row in rows.lock_with_batches(members, wait=False)}
    for key in {str(row.key_hash) for row in repeats if row.id in busy}:
        turn.call_back(key, rows.LOCKED_FOR)
    return [row for row in repeats if row.id not in busy]


def _groups(line: Sequence[Row]) -> list[list[Row]]:
    groups: list[list[Row]] = []
    open_groups: dict[str | None, list[Row]] = {}
    for row in line:
        record = row.record_hash if row.event_action else None
        group = open_groups.get(record)
        if not _may_merge(row):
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


def _may_merge(row: Row) -> bool:
    is_under_way = row.started_at or row.stage == Stage.BETWEEN_ATTEMPTS
    if is_under_way or row.batch_id or row.chain_id:
        return False
    # Merged updates change the survivor's event, which a job that has ever started must keep.
    return not row.event_action or (row.event_action == "update" and not row.was_started)


def _merge(groups: list[list[Row]], now: datetime) -> list[Row]:
    sources = list(map(_sources, groups))
    texts = dict(rows.select("id, payload", [job_id for ids in sources for job_id in ids]))
    survivors = []
    for group, ids in zip(groups, sources, strict=True):
        text = _merge_updates([texts[i] for i in ids]) if group[0].event_action else texts[ids[0]]
        if text is not None:
            survivors.append((_absorb(group, now), text))
    for chunk in chunks(survivors, lambda pair: len(pair[1])):
        kept, payloads = zip(*chunk, strict=True)
        rows.save(kept, "run_after", "priority_rank", "record_hash", "limit_hash")
        dialect().update([row.id for row in kept], {"payload": payloads})
    return [row for group in groups for row in group if row.merged_into_id]


def _sources(group: list[Row]) -> list[int]:
    """The jobs whose payloads make up the survivor's."""
    ids = sorted(row.id for row in group)
    return ids if group[0].event_action else ids[-1:]


def _absorb(group: list[Row], now: datetime) -> Row:
    newest = max(group, key=lambda row: row.id)
    # The oldest survives, so that a key which is enqueued without pause keeps its place. Not so
    # a retried job: its saved steps and its idempotency key belong to its own arguments.
    survivor = next((row for row in group if not row.was_started), newest)
    latest, debounce = now, registry.options_of(survivor.name).debounce
    if debounce and survivor.stage == Stage.WAITS_FOR_KEY:
        latest = survivor.enqueued_at + timedelta(seconds=MAX_DEBOUNCES * debounce)
    survivor.run_after = max(survivor.run_after, min(max(r.run_after for r in group), latest))
    survivor.priority_rank = min(row.priority_rank for row in group)
    survivor.record_hash, survivor.limit_hash = newest.record_hash, newest.limit_hash
    for row in group:
        if row is not survivor:
            row.merged_into_id, row.last_error = survivor.id, f"Merged into job #{survivor.id}."
    return survivor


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
