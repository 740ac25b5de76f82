"""The hot statements, in the form that SQLite and MySQL share and in MySQL's own."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from operator import itemgetter
from typing import Any, NamedTuple

from django_jobs.db.connection import JOBS, chunks, current, fetch, run, short_transaction
from django_jobs.models.fields import to_column

Columns = Mapping[str, Sequence[Any]]


class NextJob(NamedTuple):
    """The job that is next in a queue."""

    priority_rank: int
    id: int
    queue_name: str


class Finished(NamedTuple):
    """Jobs that are done, in the order of their ids. Times are monotonic, in ns."""

    ids: Sequence[int]
    claims: Sequence[int]
    started: Sequence[int]
    ended: Sequence[int]
    results: Sequence[str | None]


def commas(numbers: Iterable[int]) -> str:
    return ",".join(map(str, numbers))


@cache
def insert_statement(*names: str) -> str:
    return f"INSERT INTO {JOBS} ({', '.join(names)}) VALUES ({', '.join(['%s'] * len(names))})"


def split_constant(columns: Columns) -> tuple[dict[str, Any], dict[str, Sequence[Any]]]:
    """The columns that have one value in all rows, which is sent once, and the others."""
    same = {name: v[0] for name, v in columns.items() if v.count(v[0]) == len(v)}
    return same, {name: values for name, values in columns.items() if name not in same}


class Dialect:
    vendor = "sqlite"
    by_id = JOBS
    by_state = f"{JOBS} INDEXED BY djobs_state"
    # Whether one statement can claim jobs, or record them as done, without waiting for a row lock.
    writes_alone = False

    def values(self, values: Iterable[Any]) -> list[Any]:
        return [to_column(v, self.vendor) if type(v) is datetime else v for v in values]

    def moment(self, expression: str) -> str:
        """Select a timestamp in a form that `clock.read` takes."""
        # As a bare column, SQLite's driver would parse it, and raise at a hand-edited one.
        return f"+{expression}"

    def has_id(self, ids: Iterable[int]) -> str:
        return f"id IN ({commas(ids)})"

    def limit(self, most: int) -> str:
        return f"LIMIT {most}"

    def for_update(self, wait: bool) -> str:
        features = current().features
        if not features.has_select_for_update:
            return ""
        skip = not wait and features.has_select_for_update_skip_locked
        return "FOR UPDATE SKIP LOCKED" if skip else "FOR UPDATE"

    def claimed_columns(self) -> str:
        """The fields of `claims.Ticket`."""
        return (
            f"priority_rank, id, name, payload, attempts, {self.moment('enqueued_at')},"
            f" {self.moment('run_after')}, snoozes + refunds, stage, batch_id, chain_id, solo,"
            " queue_name, crashes, was_started"
        )

    def next_wakes(self) -> str:
        return ", ".join(
            f"(SELECT {self.moment(at)} FROM {table} WHERE {at} IS NOT NULL ORDER BY {at} LIMIT 1)"
            for table, at in ((JOBS, "wake_at"), ("django_jobs_gatetimer", "due_at"))
        )

    def insert_one(self, db: Any, row: Mapping[str, Any]) -> int:
        with db.cursor() as cursor:
            cursor.execute(insert_statement(*row), self.values(row.values()))
            return int(cursor.lastrowid)

    def insert_many(self, columns: Columns) -> None:
        rows = list(zip(*map(self.values, columns.values()), strict=True))
        with current().cursor() as cursor:
            cursor.executemany(insert_statement(*columns), rows)

    def update(self, ids: Sequence[int], columns: Columns) -> None:
        same, varying = split_constant(columns)
        changes = ", ".join(f"{name} = %s" for name in (*same, *varying))
        shared = self.values(same.values())
        if not varying:
            run(f"UPDATE {self.by_id} SET {changes} WHERE {self.has_id(ids)}", shared)
            return
        rows = zip(*map(self.values, varying.values()), ids, strict=True)
        with current().cursor() as cursor:
            sql = f"UPDATE {JOBS} SET {changes} WHERE id = %s"
            cursor.executemany(sql, [(*shared, *row) for row in rows])

    def delete(self, table: str, ids: Sequence[int]) -> int:
        return run(f"DELETE FROM {table} WHERE {self.has_id(ids)}")

    def poll(self) -> tuple[list[NextJob], list[Any]]:
        """The head of each queue that is not paused, and the next moments to wake at."""
        next_jobs: list[NextJob] = []
        sql = f"""
            SELECT head.*, (SELECT 1 FROM django_jobs_pausedqueue WHERE name = head.queue_name),
                {self.next_wakes()}
            FROM (SELECT 1) AS always LEFT JOIN (
                SELECT priority_rank, id, queue_name FROM {self.by_state}
                WHERE state = 'queued' AND queue_name > %s
                ORDER BY queue_name, priority_rank, id LIMIT 1
            ) AS head ON TRUE"""
        queue_name = ""
        while True:
            rank, job_id, queue_name, paused, *wakes = fetch(sql, [queue_name])[0]
            if job_id is None:
                return next_jobs, wakes
            if not paused:
                next_jobs.append(NextJob(rank, job_id, queue_name))

    def claim(
        self, next_jobs: Sequence[NextJob], last_rank: int, each: int, marks: Sequence[Any]
    ) -> list[Any]:
        """Take at most a chunk of jobs. `marks` are the claim, the worker and the time."""
        query = f"""SELECT id, LENGTH(payload) FROM {self.by_state}
            WHERE state = 'queued' AND queue_name = %s AND priority_rank <= {last_rank}
            ORDER BY priority_rank, id LIMIT {each} {self.for_update(wait=False)}"""
        with short_transaction():
            # The heads may be from before a pause.
            paused = fetch("SELECT name FROM django_jobs_pausedqueue")
            names = [
                next_job.queue_name
                for next_job in next_jobs
                if (next_job.queue_name,) not in paused
            ]
            found = [job for name in names for job in fetch(query, [name])]
            if not found:
                return []
            taken = self.has_id(job_id for job_id, _ in next(chunks(found, itemgetter(1))))
            run(
                f"""UPDATE {self.by_id} SET state = 'running', attempts = attempts + 1,
                claim = %s, worker_id = %s, started_at = %s WHERE {taken}""",
                self.values(marks),
            )
            return fetch(f"SELECT {self.claimed_columns()} FROM {self.by_id} WHERE {taken}")

    def finish(self, jobs: Finished, offset: int, alone: bool = False) -> int:
        """Mark jobs as done. Unless `alone`, the caller has locked them and checked the claim."""

        def text(moment: int) -> str:
            return to_column(datetime.fromtimestamp((moment + offset) / 1e9, UTC), self.vendor)

        rows = zip(
            map(text, jobs.started), map(text, jobs.ended), jobs.results, jobs.ids, strict=True
        )
        with current().cursor() as cursor:
            cursor.executemany(
                f"""UPDATE {JOBS} SET state = 'done', claim = NULL, stage = 0,
                started_at = %s, finished_at = %s, result_json = %s WHERE id = %s""",
                list(rows),
            )
        return len(jobs.ids)

    def fronts(self, gate: str, where: str, order: str, counts: Mapping[str, int]) -> list[Any]:
        """The first few jobs at each of many keys or limits, however many wait behind them."""
        found, pairs = [], list(counts.items())
        # SQLite takes at most 500 parts in a UNION.
        for start in range(0, len(pairs), 200):
            part = pairs[start : start + 200]
            selects = (
                f"""SELECT * FROM (SELECT {gate}, {order}, name, state FROM {self._by_gate(gate)}
                WHERE {gate} = %s AND {where} ORDER BY {order} LIMIT {count}) AS front{number}"""
                for number, (_, count) in enumerate(part)
            )
            found += fetch(" UNION ALL ".join(selects), [gate_hash for gate_hash, _ in part])
        return found

    def _by_gate(self, gate: str) -> str:
        return self.by_state.replace("state", gate.removesuffix("_hash"))
