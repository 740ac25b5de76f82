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
    CLAIM,
    FINISH,
    Columns,
    Dialect,
    Finished,
    Floor,
    Group,
    Line,
    Marks,
    NextJob,
    commas,
    insert_statement,
    split_constant,
)
from django_jobs.db.connection import CHUNK_BYTES, CHUNK_ROWS, JOBS, current, fetch, run
from django_jobs.models import Job
from django_jobs.serialization.codec import to_json

PAUSED = "ARRAY(SELECT name FROM django_jobs_pausedqueue)"
# A condition that is always true, and makes its statement give up on a row lock.
IMPATIENT = "(SELECT set_config('lock_timeout', '20ms', true) IS NOT NULL)"


def _array(numbers: Iterable[int]) -> str:
    return f"'{{{commas(numbers)}}}'::bigint[]"


class PostgreSQL(Dialect):
    vendor = "postgresql"
    writes_alone = True
    most_groups = CHUNK_ROWS

    def by_index(self, index: str) -> str:
        return JOBS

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

    def poll(self, floor: Floor | None = None) -> tuple[list[NextJob], list[Any]]:
        # An index entry that fails its own condition costs no visit to the table.
        above = "AND id >= (SELECT %s::bigint)" if floor else ""
        wakes = self.next_wakes(">= %s") if floor else self.next_wakes()
        first = (
            f"SELECT priority_rank, id, queue_name FROM {JOBS} WHERE state = 'queued' {above} {{}}"
            " ORDER BY queue_name, priority_rank, group_hash, id LIMIT 1"
        )
        sql = f"""
            WITH RECURSIVE next_job AS (
                ({first.format("")}) UNION ALL
                SELECT following.* FROM next_job,
                    LATERAL ({first.format("AND queue_name > next_job.queue_name")}) AS following
            )
            SELECT next_job.*, {self.last_group()}, {wakes} FROM (SELECT) AS always
            LEFT JOIN next_job ON queue_name <> ALL ({PAUSED})"""
        params = self.values([floor.id, floor.id, floor.moment, floor.moment]) if floor else []
        rows = prepared.fetch("poll_above" if floor else "poll", sql, params)
        return [NextJob(*row[:4]) for row in rows if row[1] is not None], rows[0][4:]

    def groups(self, line: Line, after: int, count: int) -> list[Group]:
        first = f"""SELECT group_hash, id FROM {JOBS} WHERE {line.where} AND group_hash > {{}}
            ORDER BY group_hash, id LIMIT 1"""
        sql = f"""
            WITH RECURSIVE found AS (
                ({first.format("%s")}) UNION ALL
                SELECT following.* FROM found,
                    LATERAL ({first.format("found.group_hash")}) AS following
            )
            SELECT * FROM found LIMIT %s"""
        params = [*line.params, after, *line.params, count]
        return list(map(Group._make, prepared.fetch(f"groups_{line.index_name}", sql, params)))

    def claim(
        self, queues: Sequence[NextJob], last_rank: int, each: int, marks: Marks
    ) -> list[Any]:
        # Starting at the next job steps over the dead index entries that vacuum has yet to remove.
        starts = ", ".join(["(%s::int, %s::bigint, %s::text)"] * len(queues))
        sql = self._claim_statement(
            f"(VALUES {starts}) AS start (first_rank, first_id, queue)",
            "(priority_rank, group_hash, id) >= (first_rank, 0, first_id) AND priority_rank <= %s",
        )
        params = [*self.values(marks), *(p for queue in queues for p in queue[:3]), last_rank, each]
        return prepared.fetch("claim", sql, params) if len(queues) == 1 else fetch(sql, params)

    def claim_groups(
        self, queue_name: str, rank: int, groups: Sequence[Group], each: int, marks: Marks
    ) -> list[Any]:
        # Given `group_hash = hash`, the planner may walk the primary key to get the ids in order.
        sql = self._claim_statement(
            "(SELECT %s::text AS queue, unnest(%s::bigint[]) AS hash,"
            " unnest(%s::bigint[]) AS first_id) AS start",
            "priority_rank = %s AND (group_hash, id) >= (hash, first_id) AND group_hash <= hash",
        )
        arrays = (f"{{{commas(column)}}}" for column in zip(*groups, strict=True))
        params = [*self.values(marks), queue_name, *arrays, rank, each]
        return prepared.fetch("claim_groups", sql, params)

    def _claim_statement(self, starts: str, from_start: str) -> str:
        """For each row of `starts`, claims the first queued jobs that match `from_start`."""
        return f"""UPDATE {JOBS} SET {CLAIM}
            WHERE ctid = ANY(ARRAY(SELECT ctid FROM (
                SELECT front.ctid, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS bytes_before
                FROM {starts}, LATERAL (
                    SELECT ctid, octet_length(payload) AS size FROM {JOBS}
                    WHERE state = 'queued' AND queue_name = queue AND {from_start}
                    ORDER BY priority_rank, group_hash, id
                    LIMIT (SELECT %s::int) FOR UPDATE SKIP LOCKED
                ) AS front
                WHERE queue <> ALL ({PAUSED})
            ) AS found WHERE bytes_before < {CHUNK_BYTES})) RETURNING {self.claimed_columns()}"""

    def finish(self, jobs: Finished, offset: int, alone: bool = False) -> int:
        # Differences are sent, which have far fewer digits for the server to read.
        first, began = jobs.ids[0], jobs.started[0]
        offsets = _array([each - first for each in jobs.ids])
        place = f"width_bucket(id - {first}, {offsets})"
        # Jobs mostly end in order, and one walk along the index is cheaper than a search for each.
        if 100 < jobs.ids[-1] - first < 2 * len(jobs.ids):
            which = f"id BETWEEN {first} AND {jobs.ids[-1]} AND id - {first} = ANY({offsets})"
        else:
            which = self.has_id(jobs.ids)

        def moment(times: Sequence[int]) -> str:
            micros = _array([(each - began) // 1000 for each in times])
            return f"to_timestamp((({micros})[{place}] + {(began + offset) // 1000})::float8 / 1e6)"

        results = [to_json(jobs.results)] if any(jobs.results) else None
        result = f", result_json = %s::jsonb ->> ({place} - 1)" if results else ""
        claim = f"({_array(jobs.claims)})[{place}]" if len(set(jobs.claims)) > 1 else jobs.claims[0]
        fence = f"AND claim = {claim} AND stop_request = 0" if alone else ""
        if alone and not current().in_atomic_block:
            fence += f" AND {IMPATIENT}"
        return run(
            f"""UPDATE {JOBS} SET {FINISH},
            started_at = {moment(jobs.started)}, finished_at = {moment(jobs.ended)} {result}
            WHERE {which} {fence}""",
            results,
        )

    def fronts(
        self, index: str, columns: str, where: str, order: str, wanted: Sequence[Sequence[Any]]
    ) -> list[Any]:
        if not wanted:
            return []
        params = tuple(
            f"(wanted ->> {number})::{'text' if isinstance(param, str) else 'bigint'}"
            for number, param in enumerate(wanted[0][1:], 1)
        )
        return fetch(
            f"""SELECT front.* FROM jsonb_array_elements(%s::jsonb) AS wanted, LATERAL (
                SELECT {columns} FROM {JOBS} WHERE {where % params}
                ORDER BY {order} LIMIT (wanted ->> 0)::int
            ) AS front""",
            [to_json(wanted)],
        )
