"""The hot statements on PostgreSQL.

Sizes are hidden from the planner behind `(SELECT ...)`. It then assumes a few rows and always walks
the index, where a visible 1,000 makes it scan or sort a table that its statistics say is small.
No statement joins the job table to a list, for the same reason.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from django_jobs.db import prepared
from django_jobs.db.base import (
    Columns,
    Dialect,
    Finished,
    NextJob,
    commas,
    insert_statement,
    split_constant,
)
from django_jobs.db.connection import CHUNK_BYTES, JOBS, current, fetch, run
from django_jobs.models import Job
from django_jobs.serialization.codec import to_json


def _array(numbers: Iterable[int]) -> str:
    return f"'{{{commas(numbers)}}}'::bigint[]"


class PostgreSQL(Dialect):
    vendor = "postgresql"
    by_state = JOBS
    writes_alone = True

    def moment(self, expression: str) -> str:
        return f"date_part('epoch', {expression})"

    def has_id(self, ids: Iterable[int]) -> str:
        return f"id = ANY((SELECT {_array(ids)})::bigint[])"

    def limit(self, most: int) -> str:
        return f"LIMIT (SELECT {most})"

    def insert_one(self, db: Any, row: Mapping[str, Any]) -> int:
        with db.cursor() as cursor:
            cursor.execute(f"{insert_statement(*row)} RETURNING id", self.values(row.values()))
            return int(cursor.fetchone()[0])

    def insert_many(self, columns: Columns) -> None:
        same, varying = split_constant(columns)
        varying.setdefault("payload", columns["payload"])
        same.pop("payload", None)
        db, field = current(), Job._meta.get_field
        casts = [f"{name}::{field(name).cast_db_type(db)}" for name in varying]  # type: ignore[union-attr]
        run(
            f"""INSERT INTO {JOBS} ({", ".join([*same, *varying])})
            SELECT {", ".join(["%s"] * len(same) + casts)}
            FROM ROWS FROM ({", ".join(["json_array_elements_text(%s::json)"] * len(varying))})
            AS given ({", ".join(varying)})""",
            [*self.values(same.values()), *(to_json(self.values(v)) for v in varying.values())],
        )

    def update(self, ids: Sequence[int], columns: Columns) -> None:
        same, varying = split_constant(columns)
        changes, params = [f"{name} = %s" for name in same], self.values(same.values())
        if varying:
            names = ", ".join(varying)
            changes.append(
                f"({names}) = (SELECT {names} FROM"
                f" jsonb_populate_record(NULL::{JOBS}, %s::jsonb -> job.id::text))"
            )
            rows = zip(*map(self.values, varying.values()), strict=True)
            records = (dict(zip(varying, row, strict=True)) for row in rows)
            params.append(to_json(dict(zip(ids, records, strict=True))))
        run(f"UPDATE {JOBS} AS job SET {', '.join(changes)} WHERE {self.has_id(ids)}", params)

    def poll(self) -> tuple[list[NextJob], list[Any]]:
        first = (
            f"SELECT priority_rank, id, queue_name FROM {JOBS} WHERE state = 'queued' {{}}"
            " ORDER BY queue_name, priority_rank, id LIMIT 1"
        )
        sql = f"""
            WITH RECURSIVE head AS (
                ({first.format("")}) UNION ALL
                SELECT next.* FROM head,
                    LATERAL ({first.format("AND queue_name > head.queue_name")}) AS next
            )
            SELECT head.*, {self.next_wakes()} FROM (SELECT) AS always
            LEFT JOIN head
                ON queue_name <> ALL (ARRAY(SELECT name FROM django_jobs_pausedqueue))"""
        rows = prepared.fetch("poll", sql)
        return [NextJob(*row[:3]) for row in rows if row[1] is not None], rows[0][3:]

    def claim(
        self, next_jobs: Sequence[NextJob], last_rank: int, each: int, marks: Sequence[Any]
    ) -> list[Any]:
        sql = self._claim_statement(len(next_jobs))
        params = [
            *self.values(marks),
            *(part for next_job in next_jobs for part in next_job),
            last_rank,
            each,
        ]
        return prepared.fetch("claim", sql, params) if len(next_jobs) == 1 else fetch(sql, params)

    def _claim_statement(self, next_jobs: int) -> str:
        # Starting at the head steps over the dead index entries that vacuum has yet to remove.
        return f"""UPDATE {JOBS} SET state = 'running', attempts = attempts + 1,
                claim = %s, worker_id = %s, started_at = %s
            WHERE ctid = ANY(ARRAY(SELECT ctid FROM (
                SELECT front.ctid, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS bytes_before
                FROM (VALUES {", ".join(["(%s::int, %s::bigint, %s::text)"] * next_jobs)})
                    AS head (first_rank, first_id, queue),
                LATERAL (
                    SELECT ctid, octet_length(payload) AS size FROM {JOBS}
                    WHERE state = 'queued' AND queue_name = queue
                    AND (priority_rank, id) >= (first_rank, first_id) AND priority_rank <= %s
                    ORDER BY priority_rank, id LIMIT (SELECT %s::int) FOR UPDATE SKIP LOCKED
                ) AS front
                WHERE queue <> ALL (ARRAY(SELECT name FROM django_jobs_pausedqueue))
            ) AS found WHERE bytes_before < {CHUNK_BYTES})) RETURNING {self.claimed_columns()}"""

    def finish(self, jobs: Finished, offset: int, alone: bool = False) -> int:
        # Differences are sent, which have far fewer digits for the server to read.
        first, began = jobs.ids[0], jobs.started[0]
        place = f"width_bucket(id - {first}, {_array([each - first for each in jobs.ids])})"

        def moment(times: Sequence[int]) -> str:
            micros = _array([(each - began) // 1000 for each in times])
            return f"to_timestamp((({micros})[{place}] + {(began + offset) // 1000})::float8 / 1e6)"

        results = [to_json(jobs.results)] if any(jobs.results) else None
        result = f", result_json = %s::jsonb ->> ({place} - 1)" if results else ""
        claim = f"({_array(jobs.claims)})[{place}]" if len(set(jobs.claims)) > 1 else jobs.claims[0]
        fence = f"AND claim = {claim} AND stop_request = 0" if alone else ""
        if alone and not current().in_atomic_block:
            fence += " AND (SELECT set_config('lock_timeout', '20ms', true) IS NOT NULL)"
        return run(
            f"""UPDATE {JOBS} SET state = 'done', claim = NULL, stage = 0,
            started_at = {moment(jobs.started)}, finished_at = {moment(jobs.ended)} {result}
            WHERE {self.has_id(jobs.ids)} {fence}""",
            results,
        )

    def fronts(self, gate: str, where: str, order: str, counts: Mapping[str, int]) -> list[Any]:
        return fetch(
            f"""SELECT front.* FROM json_each_text(%s::json) AS wanted, LATERAL (
                SELECT {gate}, {order}, name, state FROM {JOBS}
                WHERE {gate} = wanted.key AND {where} ORDER BY {order} LIMIT wanted.value::int
            ) AS front""",
            [to_json(counts)],
        )
