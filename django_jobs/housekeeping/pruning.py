"""Deleting old jobs that are done or cancelled, a chunk to a transaction.

A run walks through the ended jobs in windows of `finished_at`. A chain, a batch, and a workflow
with its descendants each go whole or not at all, so one member that has failed or is recent keeps
the rest.
"""

import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property

from django.db.models import Q, QuerySet

from django_jobs.db import clock
from django_jobs.db.connection import (
    CHUNK_BYTES,
    CHUNK_ROWS,
    chunks,
    current,
    fetch,
    short_transaction,
)
from django_jobs.db.dialects import dialect
from django_jobs.engine import hooks
from django_jobs.housekeeping import ended
from django_jobs.models import Batch, Job, Watermark
from django_jobs.models.fields import to_utc
from django_jobs.scheduler import storage
from django_jobs.store import rows
from django_jobs.workflows import children

WINDOW = 10_000
# With more old jobs than this that must stay, runs go on from a watermark, and only one an hour
# starts from the beginning to see whether they still must.
FEW = 1000
START_OVER_AFTER = 3600


def prune(cutoff: datetime) -> bool:
    """Delete the jobs that ended by `cutoff` and may go. Returns whether there are more."""
    deadline, watermarks = time.monotonic() + ended.TURN, Watermark.objects.filter(name="prune")
    mark = watermarks.filter(created_at__gt=clock.after(-START_OVER_AFTER)).first()
    after = to_utc(mark.reached) if mark else ended.BEGINNING
    pruner, kept = _Pruner(cutoff), 0
    while after < cutoff:
        edge, count = ended.window(after, cutoff, WINDOW)
        kept += count - pruner.clear(after, edge, has_jobs=count > 0)
        after = edge
        if time.monotonic() > deadline:
            break
    if mark:
        watermarks.update(reached=after)
    elif kept > FEW:
        values = {"reached": after, "created_at": clock.now()}
        if not watermarks.update(**values):
            Watermark.objects.bulk_create(
                [Watermark(name="prune", **values)], ignore_conflicts=True
            )
    return after < cutoff


class _Pruner:
    def __init__(self, cutoff: datetime) -> None:
        self.cutoff = cutoff
        # The batches of children whose parents have just been deleted.
        self.orphaned: list[int] = []

    @cached_property
    def spared(self) -> set[int]:
        # Finding the hooks reads every unfinished and failed job, so an idle run does without.
        return hooks.awaited_ids()

    @property
    def must_stay(self) -> Q:
        is_recent = Q(finished_at=None) | Q(finished_at__gt=self.cutoff)
        return is_recent | Q(state="failed") | Q(pk__in=self.spared)

    def clear(self, after: datetime, until: datetime, has_jobs: bool) -> int:
        count = self._loners(after, until) + self._chains(after, until) if has_jobs else 0
        count += self._batches(after, until)
        while self.orphaned:
            ids, self.orphaned = self.orphaned[:CHUNK_ROWS], self.orphaned[CHUNK_ROWS:]
            count += self._empty(Batch.objects.filter(pk__in=ids).exclude(finished_at=None))
        return count

    def _loners(self, after: datetime, until: datetime) -> int:
        query, params = ended.within("id, state", after, until)
        query += " AND state <> 'failed' AND batch_id IS NULL AND chain_id IS NULL"
        # Looked up before any transaction begins, so that no lock waits for it.
        count, spared = 0, self.spared
        for chunk in chunks(fetch(f"{query} ORDER BY finished_at", params)):
            with _chunk_transaction():
                # Done is final, but a cancelled job may have been retried just now.
                ids = [job_id for job_id, state in chunk if state == "done"]
                ids += self._lock([job_id for job_id, state in chunk if state != "done"])
                count += self._remove(set(ids) - spared - self._held_by_children(ids))
        return count

    def _chains(self, after: datetime, until: datetime) -> int:
        query, params = ended.within("DISTINCT chain_id, chain_length", after, until)
        found = fetch(f"{query} AND chain_id IS NOT NULL AND batch_id IS NULL", params)
        count = 0
        for chunk in chunks(found, lambda chain: _weight(chain[1])):
            links = Job.objects.filter(chain_id__in=[chain_id for chain_id, _ in chunk])
            chain_of = dict(links.values_list("id", "chain_id"))
            with _chunk_transaction():
                free = self._lock(chain_of) - self._held_by_children(chain_of)
                held = {chain_of[job_id] for job_id in chain_of.keys() - free}
                count += self._remove([i for i, chain in chain_of.items() if chain not in held])
        return count

    def _batches(self, after: datetime, until: datetime) -> int:
        due = Batch.objects.filter(finished_at__gt=after, finished_at__lte=until)
        found = due.values_list("id", "total", "parent_id")
        count = 0
        for chunk in chunks(found, lambda batch: _weight(batch[1] + 1)):
            parents = {i for (i,) in rows.select("id", {parent for *_, parent in chunk if parent})}
            if not (ids := {batch_id for batch_id, _, parent in chunk if parent not in parents}):
                continue
            members = Job.objects.filter(batch__in=ids)
            ids -= set(members.filter(self.must_stay).values_list("batch", flat=True).distinct())
            callers = Batch.objects.filter(parent_id__in=members.values("id"))
            held = self._held_by_children(filter(None, callers.values_list("parent_id", flat=True)))
            ids -= {
                batch_id for part in chunks(held) for (batch_id,) in rows.select("batch_id", part)
            }
            count += self._empty(due.filter(pk__in=ids)) if ids else 0
        return count

    def _empty(self, batches: QuerySet[Batch]) -> int:
        """Delete batches, each after its jobs. One that is retried meanwhile no longer matches."""
        count = 0
        while True:
            with _chunk_transaction():
                ids = list(batches.select_for_update().order_by("pk").values_list("id", flat=True))
                if not ids:
                    return count
                members = Job.objects.filter(batch__in=ids).order_by("batch_id", "id")
                found = list(members.values_list("id", flat=True)[:CHUNK_ROWS])
                locked = self._lock(found)
                count += self._remove(locked)
                if len(locked) < len(found):
                    return count
                if len(found) < CHUNK_ROWS:
                    dialect().delete(Batch._meta.db_table, ids)
                    return count

    def _lock(self, ids: Collection[int]) -> set[int]:
        """Those of the jobs that may go, and that nobody else has locked."""
        sql = dialect()
        found = rows.select(f"id, state, {sql.moment('finished_at')}", ids, sql.for_update(False))
        return {
            job_id
            for job_id, state, at in found
            if state in ("done", "cancelled") and clock.read(at) <= self.cutoff
        } - self.spared

    def _held_by_children(self, ids: Iterable[int]) -> set[int]:
        """Those of the jobs that have a descendant which must stay."""
        return {
            child.root_id
            for child in children.descendants(ids).values()
            if child.state == "failed"
            or child.finished_at is None
            or to_utc(child.finished_at) > self.cutoff
        }

    def _remove(self, ids: Collection[int]) -> int:
        for chunk in chunks(ids):
            self.orphaned += children.all_batches(chunk)
        storage.let_go_of(ids)
        return rows.remove(ids)


def _weight(jobs: int) -> int:
    """The size to give `chunks` for a group of jobs, so that a chunk has about CHUNK_ROWS jobs."""
    return jobs * CHUNK_BYTES // CHUNK_ROWS


@contextmanager
def _chunk_transaction() -> Iterator[None]:
    began = time.monotonic()
    with short_transaction():
        yield
    # SQLite's writers poll for the lock, and would never find it free.
    if current().vendor == "sqlite":
        time.sleep((time.monotonic() - began) / 2)
