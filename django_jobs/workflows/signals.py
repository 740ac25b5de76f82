"""Signals: a row for each job that one is sent to, kept until a `wait_for` takes it."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from django_jobs.api import conf
from django_jobs.db import clock, repeated
from django_jobs.db.connection import JOBS, chunks, run, write_transaction
from django_jobs.db.dialects import dialect
from django_jobs.exceptions import PayloadError
from django_jobs.models import Signal, Step, Timer
from django_jobs.models.states import ENDED, Reason
from django_jobs.serialization import codec
from django_jobs.store import rows, transitions
from django_jobs.store.rows import Row
from django_jobs.store.steps import SIGNALS, STEPS
from django_jobs.store.wakeups import notify
from django_jobs.utils.text import digest, printable
from django_jobs.workflows import waits

_INSERT = (
    f"INSERT INTO {SIGNALS} (job_id, name, name_hash, data_json, sent_at) SELECT id{', %s' * 4}"
)
_OLDEST = (
    f"SELECT id, data_json FROM {SIGNALS} WHERE job_id = %s AND name_hash = %s"
    " ORDER BY job_id, name_hash, id LIMIT 1"
)


class Received(NamedTuple):
    id: int
    data_json: str


def encode(name: str, data: object) -> str:
    try:
        return codec.dumps(data, conf.get().max_payload)
    except PayloadError as error:
        raise PayloadError(f"Cannot send the signal {name!r} with this data: {error}.") from None


def send(ids: Collection[int], name: str, data_json: str) -> int:
    """Signal those of the jobs that have not ended, all or none, and return how many."""
    sql = dialect()
    values = sql.values([printable(name, 255), digest(name), data_json, clock.now()])
    if sql.writes_alone and len(ids) == 1:
        return _send_at_once(min(ids), values)
    count = 0
    with write_transaction(savepoint=False):
        for chunk in chunks(ids):
            found = rows.select("id, state", chunk)
            if reached := [job_id for job_id, state in found if state not in ENDED]:
                count += run(f"{_INSERT} FROM {sql.by_id} WHERE {sql.has_id(reached)}", values)
                waits.wake(reached)
    return count


def deliver_at_once(job_id: int, claim: int, key: str, name: str) -> str | None:
    """On PostgreSQL, move the oldest signal into an unfinished step, and return its data.

    One statement in place of five, for the benchmark's "One signal".
    """
    found = repeated.fetch(
        f"""WITH answered AS (
            UPDATE {STEPS} AS step
            SET result_json = data_json, finished_at = %s, state = '{Step.State.DONE}'
            FROM ({_OLDEST} FOR UPDATE) AS oldest
            WHERE step.job_id = %s AND step.name_hash = %s AND finished_at IS NULL
            AND (SELECT claim FROM {JOBS} WHERE id = %s) = %s RETURNING oldest.id
        )
        DELETE FROM {SIGNALS} WHERE id = (SELECT id FROM answered) RETURNING data_json""",
        dialect().values([clock.now(), job_id, digest(name), job_id, key, job_id, claim]),
    )
    return found[0][0] if found else None


def oldest(job_id: int, name: str) -> Received | None:
    found = repeated.fetch(_OLDEST, [job_id, digest(name)])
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


def _send_at_once(job_id: int, values: list[Any]) -> int:
    """On PostgreSQL, store a signal and wake its job at once, for the benchmark's "One signal".

    If the first statement cannot wake the job, the second stores the signal with a timer. They are
    two because planning is most of their cost, and the second is seldom needed.
    """
    _, name_hash, _, now = values
    if woken := repeated.fetch(
        f"""WITH woken AS (
            UPDATE {JOBS} SET {transitions.MAKE_DUE}, run_after = %s WHERE id = (
                SELECT id FROM {JOBS} WHERE id = %s
                AND (SELECT {transitions.PLAINLY_SCHEDULED} AND reason = {Reason.AWAITS_SIGNAL})
                AND EXISTS (
                    SELECT FROM {STEPS} WHERE job_id = %s AND signal_hash = %s
                    AND state = '{Step.State.WAITING}'
                ) FOR UPDATE SKIP LOCKED
            ) RETURNING id, queue_name
        ), sent AS ({_INSERT} FROM woken)
        SELECT queue_name FROM woken""",
        [now, job_id, job_id, name_hash, *values],
    ):
        notify({woken[0][0]: 1})
    elif kept := repeated.fetch(
        f"""WITH job AS (
            SELECT id, queue_name FROM {JOBS} WHERE id = %s AND finished_at IS NULL
        ), sent AS ({_INSERT} FROM job), timer AS (
            INSERT INTO {Timer._meta.db_table} (kind, gate_hash, starts, due_at, job_id)
            SELECT '{Timer.Kind.WORKFLOW}', '', 0, %s, id FROM job
        )
        SELECT queue_name FROM job""",
        [job_id, *values, now],
    ):
        notify({kept[0][0]: 0})
    return int(bool(woken or kept))
