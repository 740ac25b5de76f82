"""Signals: a row for each job that one is sent to, kept until a `wait_for` takes it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from django_jobs.api import conf
from django_jobs.db import clock
from django_jobs.db.connection import chunks, fetch, run
from django_jobs.db.dialects import dialect
from django_jobs.exceptions import PayloadError
from django_jobs.models import Signal
from django_jobs.models.job import ENDED
from django_jobs.serialization import codec
from django_jobs.store import rows
from django_jobs.store.rows import Row
from django_jobs.utils.text import digest, printable
from django_jobs.workflows import waits

SIGNALS = Signal._meta.db_table


class Received(NamedTuple):
    id: int
    data_json: str


def encode(name: str, data: object) -> str:
    try:
        return codec.dumps(data, conf.get().max_payload)
    except PayloadError as error:
        raise PayloadError(f"Cannot send the signal {name!r} with this data: {error}.") from None


def send(ids: Iterable[int], name: str, data_json: str) -> int:
    """In a transaction, signal those of the jobs that have not ended, and return how many."""
    sql, count = dialect(), 0
    for chunk in chunks(ids):
        if reached := [i for i, state in rows.select("id, state", chunk) if state not in ENDED]:
            count += run(
                f"""INSERT INTO {SIGNALS} (job_id, name, name_hash, data_json, sent_at)
                SELECT id, %s, %s, %s, %s FROM {sql.by_id} WHERE {sql.has_id(reached)}""",
                sql.values([printable(name, 255), digest(name), data_json, clock.now()]),
            )
            waits.wake(reached)
    return count


def oldest(job_id: int, name: str) -> Received | None:
    found = fetch(
        f"SELECT id, data_json FROM {SIGNALS} WHERE job_id = %s AND name_hash = %s"
        " ORDER BY job_id, name_hash, id LIMIT 1",
        [job_id, digest(name)],
    )
    return Received(*found[0]) if found else None


def remove(signal: Received) -> bool:
    """Returns False if another run of the job has taken it."""
    return bool(run(f"DELETE FROM {SIGNALS} WHERE id = %s", [signal.id]))


def forward(jobs: Sequence[Row]) -> None:
    """Pass the signals of merged jobs on to the jobs that took their place."""
    survivors = {row.id: row.merged_into_id for row in jobs if row.merged_into_id}
    for chunk in chunks(survivors):
        signalled = set(Signal.objects.filter(job__in=chunk).values_list("job", flat=True))
        for job_id in signalled:
            Signal.objects.filter(job=job_id).update(job=survivors[job_id])
        waits.wake({survivors[job_id] for job_id in signalled})


def discard(job_ids: Collection[int]) -> None:
    """For jobs that were deleted while a signal was on its way."""
    if job_ids:
        Signal.objects.filter(job__in=job_ids).delete()
