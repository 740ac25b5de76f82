"""Thinning out the jobs that wait for one key: `unique` merges them and `once_per` drops them.

An enqueue only inserts, so every repeat is stored as a job, and admission thins them out before it
hands the key on. In a merge the oldest job keeps its place and takes the newest one's arguments,
and the others are cancelled with a link to it. A job that is under way, or is part of a chain or a
batch, is never merged.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import reduce
from itertools import takewhile

from django_jobs.api import registry
from django_jobs.concurrency import admission
from django_jobs.db.connection import chunks
from django_jobs.db.dialects import dialect
from django_jobs.exceptions import PayloadError
from django_jobs.models import Timer
from django_jobs.models.states import Reason, Stage
from django_jobs.serialization import payload
from django_jobs.serialization.event import Event
from django_jobs.store import rows
from django_jobs.store.rows import Row
from django_jobs.store.transitions import Ending
from django_jobs.utils.text import printable

MERGED = Ending("cancelled", "Merged", reason=Reason.MERGED)
BROKEN = Ending("failed", "Unreadable payload")
# A debounced job runs after this many of its quiet periods, even if it is never quiet.
MAX_DEBOUNCES = 10
# The columns that describe the arguments, and so go with them to the survivor.
_OF_THE_NEWEST = ("record_hash", "event_action", "limit_hash", "group_hash")
# Payloads may be large, so only this many sets of them are read at a time.
_SETS_AT_ONCE = 25


def merge(lines: Iterable[Sequence[Row]], now: datetime) -> tuple[list[Row], list[Row]]:
    """Merge the locked jobs of each key. Returns those to end as `MERGED`, and as `BROKEN`."""
    sets = [same for line in lines if line for same in _mergeable_sets(line) if len(same) > 1]
    broken: list[Row] = []
    for start in range(0, len(sets), _SETS_AT_ONCE):
        broken += _merge(sets[start : start + _SETS_AT_ONCE], now)
    return [row for same in sets for row in same if row.merged_into_id], broken


def drop(turn: admission.Pass, lines: Mapping[str, Sequence[Row]]) -> list[Row]:
    """Let one waiting job shut each open `once_per` key, and return the repeats to cancel."""
    if not lines:
        return []
    shut = Timer.objects.filter(subject__in=lines, due_at__gt=turn.now, kind=Timer.Kind.ONCE_PER)
    firsts = dict(shut.values_list("subject", "job_id"))
    repeats = []
    for key, line in lines.items():
        if key not in firsts:
            firsts[key] = line[0].id
            turn.come_back(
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
        turn.come_back(key, rows.LOCKED_FOR)
    return [row for row in repeats if row.id not in busy]


def _mergeable_sets(line: Sequence[Row]) -> list[list[Row]]:
    """Split a key's line into the sets of jobs that may each become one job."""
    options = registry.options_of(line[-1].name)
    # A debounced job with its own key asks for one run after a burst, whichever records it was
    # about.
    merges_any_event = options.debounce is not None and options.key is not None
    sets: list[list[Row]] = []
    growing: dict[str | None, list[Row]] = {}
    for row in line:
        record = row.record_hash if row.event_action and not merges_any_event else None
        same = growing.get(record)
        if not _may_merge(row, merges_any_event):
            # Updates do not merge across another event of their record.
            if record:
                growing.pop(record, None)
        elif same and _may_absorb(same[0], row):
            same.append(row)
        else:
            growing[record] = [row]
            sets.append(growing[record])
    return sets


def _may_absorb(first: Row, later: Row) -> bool:
    # A job that has gone on to its limit cannot take arguments that belong to another limit.
    fits_limit = first.stage == Stage.WAITS_FOR_KEY or first.limit_hash == later.limit_hash
    # A record's events share a key across tenants, and each has to run in its own tenant.
    return fits_limit and first.scope_hash == later.scope_hash


def _may_merge(row: Row, merges_any_event: bool) -> bool:
    is_under_way = row.started_at or row.stage == Stage.BETWEEN_ATTEMPTS
    # A timer's payload says which date it is for, so a stale one must not replace the live one.
    if is_under_way or row.batch_id or row.chain_id or row.event_action == "due":
        return False
    if not row.event_action:
        return True
    # Merged updates change the survivor's event, which a job that has ever started must keep.
    return (merges_any_event or row.event_action == "update") and not row.was_started


def _merge(sets: list[list[Row]], now: datetime) -> list[Row]:
    """Merge each set into one job, and return the jobs whose payload stood in the way."""
    sources = list(map(_sources, sets))
    texts = dict(rows.select("id, payload", [row.id for same in sources for row in same]))
    survivors, broken = [], []
    for same, parts in zip(sets, sources, strict=True):
        if len(parts) == 1:
            survivors.append((_absorb(same, now), texts[parts[0].id]))
        elif unreadable := [row for row in parts if not _is_update(row, texts[row.id])]:
            broken += unreadable
        elif text := _join_updates([texts[row.id] for row in parts]):
            survivors.append((_absorb(same, now), text))
    for chunk in chunks(survivors, lambda pair: len(pair[1])):
        kept, payloads = zip(*chunk, strict=True)
        rows.save(kept, "run_after", "priority_rank", *_OF_THE_NEWEST)
        dialect().update([row.id for row in kept], {"payload": payloads})
    return broken


def _sources(same: list[Row]) -> list[Row]:
    """The jobs whose payloads make up the survivor's: the newest, or its record's last updates."""
    newest_first = sorted(same, key=lambda row: -row.id)
    of_record = (row for row in newest_first if row.record_hash == newest_first[0].record_hash)
    updates = list(takewhile(lambda row: row.event_action == "update", of_record))
    return updates[::-1] or newest_first[:1]


def _absorb(same: list[Row], now: datetime) -> Row:
    """Choose the set's survivor, and mark the others as merged into it. Nothing is saved."""
    newest = max(same, key=lambda row: row.id)
    # The oldest survives, so that a key which is enqueued without pause keeps its place. Not so a
    # job that has ever started: its saved steps and idempotency key belong to its own arguments.
    survivor = next((row for row in same if not row.was_started), newest)
    latest, debounce = now, registry.options_of(survivor.name).debounce
    if debounce and survivor.stage == Stage.WAITS_FOR_KEY:
        latest = survivor.enqueued_at + timedelta(seconds=MAX_DEBOUNCES * debounce)
    survivor.run_after = max(survivor.run_after, min(max(r.run_after for r in same), latest))
    survivor.priority_rank = min(row.priority_rank for row in same)
    for column in _OF_THE_NEWEST:
        setattr(survivor, column, getattr(newest, column))
    for row in same:
        if row is not survivor:
            row.merged_into_id, row.last_error = survivor.id, f"Merged into job #{survivor.id}."
    return survivor


def _is_update(row: Row, text: str) -> bool:
    """Whether the payload holds an event that can be merged. If not, `last_error` says why."""
    try:
        event = _event_in(payload.decode(text))
        event.followed_by(event)
    except (TypeError, ValueError, LookupError, AttributeError) as error:
        reason = f"{type(error).__name__}: {error}"
        row.last_error = printable(f"Its event's changes are no (old, new) pairs. {reason}", 1000)
        return False
    return True


def _join_updates(texts: list[str]) -> str | None:
    parts = [payload.decode(text) for text in texts]
    events = list(map(_event_in, parts))
    # The same primary key in two databases is two records.
    if len({event.using for event in events}) > 1:
        return None
    events[-1].changes = reduce(Event.followed_by, events).changes
    return payload.encode(*parts[-1])


def _event_in(parts: payload.Parts) -> Event:
    args, kwargs, _ = parts
    for value in (*args, *kwargs.values()):
        if isinstance(value, Event):
            return value
    raise PayloadError("it has no event")
