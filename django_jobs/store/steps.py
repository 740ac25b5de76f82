"""What a running job stores about itself: its progress and its steps."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models.constants import OnConflict

from django_jobs.db import clock, repeated
from django_jobs.db.connection import JOBS, chunks, current, run, short_transaction
from django_jobs.db.dialects import dialect
from django_jobs.models import Signal, Step
from django_jobs.store import rows

STEPS, SIGNALS = Step._meta.db_table, Signal._meta.db_table
# The longest result that is read before the job asks for it, in characters.
SHORT = 4000

# By job id: the claim, and how much of how much is done.
type ProgressById = dict[int, tuple[int, int, int]]


class Saved(NamedTuple):
    """What a running job needs of one of its steps."""

    state: str
    result_json: str | None
    due_at: datetime | None
    batch_id: int | None


def save_progress(progress: ProgressById) -> None:
    sql = dialect()
    with short_transaction():
        found = rows.select("id, claim", progress, sql.for_update(wait=False))
        if ids := [job_id for job_id, claim in found if claim == progress[job_id][0]]:
            _, done, total = zip(*(progress[job_id] for job_id in ids), strict=True)
            sql.update(ids, {"progress_done": done, "progress_total": total})


def clear_progress(ids: Sequence[int]) -> None:
    for chunk in chunks(ids):
        nothing = [None] * len(chunk)
        dialect().update(chunk, {"progress_done": nothing, "progress_total": nothing})


def read(job_id: int) -> dict[str, Saved]:
    """All of a job's steps by key. A long result is left as None, for `read_one`."""
    short = f"CASE WHEN LENGTH(result_json) <= {SHORT} THEN result_json END"
    return _read(short, "kind <> %s", [job_id, Step.Kind.DELETED_CHILD])


def read_one(job_id: int, key: str) -> Saved | None:
    return _read("result_json", "name_hash = %s", [job_id, key]).get(key)


def insert(
    job_id: int,
    claim: int | None,
    row: Mapping[str, Any],
    lock: bool = False,
    unless_signalled: bool = False,
) -> bool:
    """Returns False if the step exists, the job does not, or it has another claim than this one."""
    where, params = "id = %s", [*row.values(), job_id]
    if claim is not None:
        where += " AND claim = %s"
        params.append(claim)
    if unless_signalled:
        where += f" AND NOT EXISTS (SELECT 1 FROM {SIGNALS} WHERE job_id = %s AND name_hash = %s)"
        params += [job_id, row["signal_hash"]]
    sql, ops = dialect(), current().ops
    statement = (
        f"{ops.insert_statement(on_conflict=OnConflict.IGNORE)} {STEPS} (job_id, {', '.join(row)})"
        f" SELECT id{', %s' * len(row)} FROM {JOBS} WHERE {where}"
        f" {sql.for_update(wait=True) if lock else ''}"
        f" {'ON CONFLICT DO NOTHING' if sql.vendor == 'postgresql' else ''}"
    )
    return bool(repeated.run(statement, sql.values(params)))


def update(job_id: int, claim: int, key: str, columns: Mapping[str, Any]) -> bool:
    """Returns False if the job has another claim than this one."""
    statement = (
        f"UPDATE {STEPS} SET {', '.join(f'{name} = %s' for name in columns)}"
        f" WHERE job_id = %s AND name_hash = %s AND (SELECT claim FROM {JOBS} WHERE id = %s) = %s"
    )
    return bool(
        repeated.run(statement, dialect().values([*columns.values(), job_id, key, job_id, claim]))
    )


def delete(job_id: int, keys: Iterable[str]) -> None:
    for chunk in chunks(keys):
        among = ", ".join(["%s"] * len(chunk))
        run(f"DELETE FROM {STEPS} WHERE job_id = {job_id} AND name_hash IN ({among})", chunk)


def is_claimed(job_id: int, claim: int) -> bool:
    return rows.select("claim", [job_id]) == [(claim,)]


def _read(result: str, condition: str, params: list[Any]) -> dict[str, Saved]:
    found = repeated.fetch(
        f"SELECT name_hash, state, {result}, {dialect().moment('due_at')}, batch_id"
        f" FROM {STEPS} WHERE job_id = %s AND {condition}",
        params,
    )
    return {
        key: Saved(state, text, due_at and clock.read(due_at), batch_id)
        for key, state, text, due_at, batch_id in found
    }
