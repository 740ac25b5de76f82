"""Thinning out the jobs that wait for one key: `unique` folds them, and `once_per` drops them."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import reduce

from django_jobs import payload
from django_jobs.event import Event
from django_jobs.exceptions import PayloadError
from django_jobs.models import Job
from django_jobs.models.job import Stage
from django_jobs.options import Options
from django_jobs.store import rows
from django_jobs.store.rows import Row

MERGED = "Merged"
# A debounced job runs after this many of its quiet periods, even if it is never quiet.
MAX_DEBOUNCES = 10


class Thinner:
    def __init__(self, now: datetime) -> None:
        self.now = now
        self.survivors: list[Row] = []
        self.surplus: list[Row] = []

    def fold(self, line: Sequence[Row], options: Options) -> list[Row]:
        """Fold a key's locked jobs, and return those that remain.

        The oldest survives, so that a key which is enqueued without pause keeps its place.
        """
        for group in _groups(line):
            if len(group) > 1 and (text := _merged_payload(group)):
                self._fold(group, text, options)
        return [row for row in line if row.merged_into_id is None]

    def drop(self, repeats: Sequence[Row], first_id: int) -> bool:
        """Drop the repeats of a `once_per` job, and say whether all could be."""
        free = rows.lock_with_batches([row.id for row in repeats if row.batch_id], wait=False)
        dropped = [row for row in repeats if not row.batch_id] + free
        for row in dropped:
            row.merged_into_id = first_id
            row.last_error = f"Dropped as a repeat of job #{first_id}."
        self.surplus += dropped
        return len(dropped) == len(repeats)

    def save(self) -> None:
        rows.save(self.survivors, "run_after", "priority_rank", "record_hash", "limit_hash")

    def _fold(self, group: list[Row], text: str, options: Options) -> None:
        survivor, newest = group[0], max(group, key=lambda row: row.id)
        run_after = max(row.run_after for row in group)
        latest = self.now
        if options.debounce and survivor.stage == Stage.WAITS_FOR_KEY:
            latest = survivor.enqueued_at + timedelta(seconds=MAX_DEBOUNCES * options.debounce)
        survivor.run_after = max(survivor.run_after, min(run_after, latest))
        survivor.priority_rank = min(row.priority_rank for row in group)
        survivor.record_hash, survivor.limit_hash = newest.record_hash, newest.limit_hash
        Job.objects.filter(pk=survivor.id).update(payload=text)
        for row in group[1:]:
            row.merged_into_id, row.last_error = survivor.id, f"Merged into job #{survivor.id}."
        self.survivors.append(survivor)
        self.surplus += group[1:]


def _groups(line: Sequence[Row]) -> list[list[Row]]:
    groups: list[list[Row]] = []
    open_groups: dict[str | None, list[Row]] = {}
    for row in line:
        subject = row.record_hash if row.event_action else None
        group = open_groups.get(subject)
        alone = row.batch_id or row.chain_id or row.event_action not in ("", "update")
        if alone or row.started_at or row.stage == Stage.BETWEEN_ATTEMPTS:
            if subject:
                open_groups.pop(subject, None)
        # A job that has gone on to its limit cannot take arguments that belong to another limit.
        elif group and (
            group[0].stage == Stage.WAITS_FOR_KEY or group[0].limit_hash == row.limit_hash
        ):
            group.append(row)
        else:
            open_groups[subject] = [row]
            groups.append(open_groups[subject])
    return groups


def _merged_payload(group: list[Row]) -> str | None:
    ids = sorted(row.id for row in group)
    if not group[0].event_action:
        return str(rows.select("payload", ids[-1:])[0][0])
    try:
        parts = [payload.decode(text) for (text,) in rows.select("payload", ids, "ORDER BY id")]
        events = [
            next(value for value in (*args, *kwargs.values()) if isinstance(value, Event))
            for args, kwargs, _ in parts
        ]
    except (PayloadError, StopIteration):
        # Left as they are, the damaged one fails with its reason and the others run.
        return None
    events[-1].changes = reduce(Event.followed_by, events).changes
    return payload.encode(*parts[-1])
