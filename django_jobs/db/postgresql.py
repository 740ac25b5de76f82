"""The hot statements on PostgreSQL.

Sizes are hidden from the planner behind `(SELECT ...)`. It then assumes a few rows and always walks
the index, where a visible 1,000 makes it scan or sort a table that its statistics say is small.
No statement joins the job table to a list, for the same reason.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import count, groupby
from operator import sub
from typing import Any, NamedTuple

from django_jobs.db import prepared, repeated
from django_jobs.db.base import (
    CLAIM,
    FINISH,
    NEAR,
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
# Up to this many, walking the index along each run is cheaper than searching it for each id. That
# is a tenth of the time that the benchmark's empty jobs take to record.
FEW_RUNS = 10


class _Run(NamedTuple):
    """Jobs with consecutive ids and one claim. A busy worker's outcomes come in a few long runs."""

    first_id: int
    last_id: int
    # Counted from 1, like the places of an SQL array.
    first_place: int
    claim: int


def _runs(jobs: Finished) -> list[_Run]:
    runs, start = [], 0
    # Within a run, ids and places rise together, so their difference stays the same.
    for (_, claim), members in groupby(zip(map(sub, jobs.ids, count()), jobs.claims, strict=True)):
        end = start + len(list(members))
        runs.append(_Run(jobs.ids[start], jobs.ids[end - 1], start + 1, claim))
        start = end
    return runs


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
            sql = f"{insert_statement(*row)} RETURNING id"
            repeated.execute(cursor, sql, self.values(row.values()), reads=False)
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
        above = "id >= (SELECT %s::bigint)"
        name, source = "poll", f"{JOBS} WHERE"
        if floor and floor.is_near:
            newest = f"SELECT * FROM {JOBS} WHERE {above} ORDER BY id {self.limit(NEAR)}"
            name, source = "poll_near", f"({newest}) AS newest WHERE"
        elif floor:
            # An index entry that fails its own condition costs no visit to the table.
            name, source = "poll_above", f"{JOBS} WHERE {above} AND"
        wakes = self.next_wakes(">= %s") if floor else self.next_wakes()
        first = (
            f"SELECT priority_rank, id, queue_name FROM {source} state = 'queued' {{}}"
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
        rows = prepared.fetch(name, sql, params)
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
        """Each job's values are in arrays, and its id gives its place in them."""
        runs, began = _runs(jobs), jobs.started[0]
        firsts = _array(each.first_id for each in runs)

        def of_run(values: list[int]) -> str:
            is_same = len(set(values)) == 1
            return (
                f"({values[0]})" if is_same else f"({_array(values)})[width_bucket(id, {firsts})]"
            )

        place = f"id - {of_run([each.first_id - each.first_place for each in runs])}"
        if len(runs) <= FEW_RUNS:
            which = " OR ".join(f"id BETWEEN {each.first_id} AND {each.last_id}" for each in runs)
        else:
            which = self.has_id(jobs.ids)

        def moment(times: Sequence[int]) -> str:
            # Differences are sent, which have far fewer digits for the server to read.
            micros = _array([(each - began) // 1000 for each in times])
            return f"to_timestamp((({micros})[{place}] + {(began + offset) // 1000})::float8 / 1e6)"

        results = [to_json(jobs.results)] if any(jobs.results) else None
        result = f", result_json = %s::jsonb ->> ({place} - 1)::int" if results else ""
        claim = of_run([each.claim for each in runs])
        fence = f"AND claim = {claim} AND stop_request = 0" if alone else ""
        if alone and not current().in_atomic_block:
            fence += f" AND {IMPATIENT}"
        return run(
            f"""UPDATE {JOBS} SET {FINISH},
            started_at = {moment(jobs.started)}, finished_at = {moment(jobs.ended)} {result}
            WHERE ({which}) {fence}""",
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
