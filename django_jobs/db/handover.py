"""The PostgreSQL statement that ends a job and claims the one that waited for it.

It changes both rows or neither. The key or place passes straight from one to the other, so any
snapshot sees it held exactly once, and the statement needs no turn at admission. It also makes the
check of `concurrency.starts` itself, which saves the next job two queries.
"""

from datetime import datetime
from typing import Any, NamedTuple

from django_jobs.db import prepared
from django_jobs.db.base import CLAIM, FINISH, Marks
from django_jobs.db.connection import JOBS
from django_jobs.db.dialects import dialect
from django_jobs.db.postgresql import PAUSED
from django_jobs.models.states import Stage
from django_jobs.models.timers import Timer


class Done(NamedTuple):
    id: int
    claim: int
    started_at: datetime
    finished_at: datetime
    result_json: str | None


_AT_LIMIT = f"""limit_hash = mine.limit_hash AND stage = {Stage.WAITS_FOR_LIMIT}
    AND queue_name = mine.queue_name"""


def _rival(side: str) -> str:
    """A job that waits for the same limit in a queue on that side of ours in the index."""
    return f"""(SELECT id FROM {JOBS} WHERE limit_hash = mine.limit_hash
        AND stage = {Stage.WAITS_FOR_LIMIT} AND queue_name {side} mine.queue_name
        ORDER BY queue_name, priority_rank, group_hash, id LIMIT 1)"""


# For each thing that can be handed over: the stage that waits for it, and how to find the job whose
# turn it is. Each finds nothing where it takes admission to decide.
_NEXT = {
    "key": (
        Stage.WAITS_FOR_KEY,
        f"""SELECT leader.id FROM mine, LATERAL (
            SELECT id, limit_hash FROM {JOBS}
            WHERE key_hash = mine.key_hash AND stage = {Stage.WAITS_FOR_KEY}
            ORDER BY stage, id LIMIT 1
        ) AS leader WHERE mine.limit_hash IS NULL AND leader.limit_hash IS NULL""",
    ),
    "place": (
        Stage.WAITS_FOR_LIMIT,
        f"""SELECT leader.id FROM mine, LATERAL (
            SELECT id, priority_rank, group_hash FROM {JOBS} WHERE {_AT_LIMIT}
            ORDER BY priority_rank, group_hash, id LIMIT 1
        ) AS leader WHERE mine.key_hash IS NULL AND (
            SELECT id FROM {JOBS} WHERE {_AT_LIMIT}
            AND priority_rank = leader.priority_rank AND group_hash > leader.group_hash
            ORDER BY group_hash, id LIMIT 1
        ) IS NULL AND %s >= (
            SELECT COUNT(*) FROM {JOBS}
            WHERE limit_hash = mine.limit_hash AND stage = {Stage.ADMITTED} AND claim IS NOT NULL
        ) AND (
            SELECT id FROM {Timer._meta.db_table} WHERE gate_hash = mine.limit_hash
            AND kind = '{Timer.Kind.HOLD}' AND due_at > %s ORDER BY due_at LIMIT 1
        ) IS NULL AND (
            mine.started_at >= %s OR COALESCE({_rival("<")}, {_rival(">")}) IS NULL
        )""",
    ),
}


def hand_over(done: Done, marks: Marks, places: int, round_began: datetime) -> list[Any]:
    """Pass on a key, or one of a limit's `places`. Returns the claimed row, if there is one.

    A place that was claimed before `round_began` is kept for admission, if another queue's job
    waits for it too.
    """
    what, checks = ("place", [places, done.finished_at, round_began]) if places else ("key", [])
    stage, find_next = _NEXT[what]
    sql = dialect()
    # A job whose `wake_at` is set may be what brings admission to the others that wait.
    statement = f"""
        WITH mine AS (
            SELECT id, queue_name, key_hash, limit_hash, started_at FROM {JOBS}
            WHERE id = %s AND claim = %s AND stop_request = 0
            AND batch_id IS NULL AND chain_id IS NULL AND queue_name <> ALL ({PAUSED})
            FOR UPDATE SKIP LOCKED
        ), successor AS (
            SELECT id FROM {JOBS} WHERE id = ({find_next})
            AND stage = {stage} AND wake_at IS NULL AND queue_name = (SELECT queue_name FROM mine)
            FOR UPDATE SKIP LOCKED
        ), finished AS (
            UPDATE {JOBS} SET {FINISH}, started_at = %s, finished_at = %s, result_json = %s
            WHERE id = (SELECT mine.id FROM mine, successor)
        )
        UPDATE {JOBS} SET {CLAIM}, stage = {Stage.ADMITTED} WHERE id = (SELECT id FROM successor)
        RETURNING {sql.claimed_columns()}"""
    params = [done.id, done.claim, *checks, done.started_at, done.finished_at, done.result_json]
    return prepared.fetch(f"hand_over_{what}", statement, sql.values([*params, *marks]))
