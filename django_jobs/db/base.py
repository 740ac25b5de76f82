"""The hot statements in portable SQL, which is also SQLite's. Other dialects override them."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from operator import itemgetter
from typing import Any, NamedTuple

from django_jobs.db.connection import JOBS, chunks, current, fetch, run, short_transaction
from django_jobs.models.fields import to_column

type Columns = Mapping[str, Sequence[Any]]

# The SET clauses of a claim and of a job's success. The first takes a claim's `Marks`.
CLAIM = "state = 'running', attempts = attempts + 1, claim = %s, worker_id = %s, started_at = %s"
FINISH = "state = 'done', claim = NULL, stage = 0"

# So many of the newest jobs are quicker to read by id than to pick out of the index for claiming.
NEAR = 2000


class NextJob(NamedTuple):
    """The job that is next in a queue."""

    priority_rank: int
    id: int
    queue_name: str
    # The highest group that has jobs of this priority in the queue. With 0, there is only one.
    last_group: int = 0


class Floor(NamedTuple):
    """A poll may pass over the queued jobs below this id, and what wakes before this moment."""

    id: int
    moment: datetime
    # There are at most NEAR jobs from that id on.
    is_near: bool = False


class Marks(NamedTuple):
    """What a claim writes on its jobs."""

    claim: int
    worker_id: int | None
    started_at: datetime


class Group(NamedTuple):
    hash: int
    first_id: int


class Line(NamedTuple):
    """Waiting jobs of one queue and priority, which an index holds by group and then by id."""

    index_name: str
    where: str
    params: Sequence[Any]

    @classmethod
    def of_queue(cls, queue_name: str, rank: int) -> Line:
        where = "state = 'queued' AND queue_name = %s AND priority_rank = %s"
        return cls("djobs_claim", where, [queue_name, rank])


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
    # Whether one statement can claim jobs, or record them as done, without waiting for a row lock.
    writes_alone = False
    # The most groups in one claim. Here it takes a statement to find each.
    most_groups = 50
    # A condition that locks a queued job, or is false. SQLite's transaction has locked them all.
    takes_lock = "TRUE"

    def by_index(self, index: str) -> str:
        """The job table, for a query that must use this index."""
        return f"{JOBS} INDEXED BY {index}"

    @property
    def by_state(self) -> str:
        return self.by_index("djobs_claim")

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
        """The fields of `claims.ClaimedJob`."""
        earlier, due = self.moment("NULLIF(enqueued_at, run_after)"), self.moment("run_after")
        return (
            f"priority_rank, id, name, payload, attempts, {earlier}, {due}, snoozes + refunds,"
            " stage, batch_id, chain_id, solo, queue_name, crashes, was_started, group_hash,"
            " limit_hash"
        )

    def next_wakes(self, condition: str = "IS NOT NULL") -> str:
        return ", ".join(
            f"(SELECT {self.moment(at)} FROM {table} WHERE {at} {condition} ORDER BY {at} LIMIT 1)"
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

    def last_group(self) -> str:
        """Selects `NextJob.last_group` for a row called `next_job`."""
        return f"""(SELECT group_hash FROM {self.by_state} WHERE state = 'queued'
            AND queue_name = next_job.queue_name AND priority_rank = next_job.priority_rank
            ORDER BY group_hash DESC LIMIT 1)"""

    def poll(self, floor: Floor | None = None) -> tuple[list[NextJob], list[Any]]:
        """The next job of each queue that is not paused, and the next moments to wake at."""
        next_jobs: list[NextJob] = []
        sql = f"""
            SELECT next_job.*, {self.last_group()},
                (SELECT 1 FROM django_jobs_pausedqueue WHERE name = next_job.queue_name),
                {self.next_wakes()}
            FROM (SELECT 1) AS always LEFT JOIN (
                SELECT priority_rank, id, queue_name FROM {self.by_state}
                WHERE state = 'queued' AND queue_name > %s
                ORDER BY queue_name, priority_rank, group_hash, id LIMIT 1
            ) AS next_job ON TRUE"""
        queue_name = ""
        while True:
            rank, job_id, queue_name, last_group, paused, *wakes = fetch(sql, [queue_name])[0]
            if job_id is None:
                return next_jobs, wakes
            if not paused:
                next_jobs.append(NextJob(rank, job_id, queue_name, last_group))

    def groups(self, line: Line, after: int, count: int) -> list[Group]:
        """The next groups of a line, found by skipping from one to the next in its index."""
        query = f"""SELECT group_hash, id FROM {self.by_index(line.index_name)}
            WHERE {line.where} AND group_hash > %s ORDER BY group_hash, id LIMIT 1"""
        groups: list[Group] = []
        while len(groups) < count and (found := fetch(query, [*line.params, after])):
            groups.append(Group(*found[0]))
            after = groups[-1].hash
        return groups

    def claim(
        self, queues: Sequence[NextJob], last_rank: int, each: int, marks: Marks
    ) -> list[Any]:
        """Take `each` of the first jobs of these queues, and at most a chunk in all."""
        wanted = [(each, queue.queue_name, last_rank) for queue in queues]
        return self._claim("priority_rank <= %s", wanted, marks)

    def claim_groups(
        self, queue_name: str, rank: int, groups: Sequence[Group], each: int, marks: Marks
    ) -> list[Any]:
        """Take `each` of the oldest jobs of these groups, and at most a chunk in all."""
        wanted = [(each, queue_name, rank, group.hash) for group in groups]
        return self._claim("priority_rank = %s AND group_hash = %s", wanted, marks)

    def _claim(self, where: str, wanted: Sequence[Sequence[Any]], marks: Marks) -> list[Any]:
        """Each entry of `wanted` is a count and a queue, followed by the parameters of `where`."""
        where = f"state = 'queued' AND queue_name = %s AND {where} AND {self.takes_lock}"
        columns, order = "priority_rank, id, LENGTH(payload)", "priority_rank, group_hash, id"
        with short_transaction():
            # The poll may be from before a pause.
            paused = fetch("SELECT name FROM django_jobs_pausedqueue")
            wanted = [
                (count, queue, *rest) for count, queue, *rest in wanted if (queue,) not in paused
            ]
            if not (found := sorted(self.fronts("djobs_claim", columns, where, order, wanted))):
                return []
            taken = self.has_id(job_id for _, job_id, _ in next(chunks(found, itemgetter(2))))
            run(f"UPDATE {self.by_id} SET {CLAIM} WHERE {taken}", self.values(marks))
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
                f"""UPDATE {JOBS} SET {FINISH},
                started_at = %s, finished_at = %s, result_json = %s WHERE id = %s""",
                list(rows),
            )
        return len(jobs.ids)

    def fronts(
        self, index: str, columns: str, where: str, order: str, wanted: Sequence[Sequence[Any]]
    ) -> list[Any]:
        """Read the first few jobs of many lines at once, however many wait behind them.

        Each entry of `wanted` is a count, followed by the parameters of `where`.
        """
        found = []
        # SQLite takes at most 500 parts in a UNION.
        for start in range(0, len(wanted), 200):
            part = wanted[start : start + 200]
            selects = (
                f"""SELECT * FROM (SELECT {columns} FROM {self.by_index(index)}
                WHERE {where} ORDER BY {order} LIMIT {count}) AS front{number}"""
                for number, (count, *_) in enumerate(part)
            )
            params = [param for _, *params in part for param in params]
            found += fetch(" UNION ALL ".join(selects), params)
        return found
