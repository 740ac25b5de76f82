"""Where MySQL and MariaDB differ from the portable statements."""

from collections.abc import Sequence

from django_jobs.db.base import (
    FINISH,
    Columns,
    Dialect,
    Finished,
    commas,
    split_constant,
)
from django_jobs.db.connection import JOBS, run


class MySQL(Dialect):
    vendor = "mysql"
    # A scan that the optimizer finds cheaper would lock every row that it passes.
    by_id = f"{JOBS} FORCE INDEX (PRIMARY)"
    # The job is locked through its primary key. A scan that locked as it went would keep the index
    # entries of the rows that it skips, and deadlock with whoever is changing those.
    takes_lock = f"""(SELECT 1 FROM {JOBS} AS latest FORCE INDEX (PRIMARY)
        WHERE latest.id = {JOBS}.id AND latest.state = 'queued' FOR UPDATE SKIP LOCKED)"""

    def by_index(self, index: str) -> str:
        return f"{JOBS} FORCE INDEX ({index})"

    def update(self, ids: Sequence[int], columns: Columns) -> None:
        # The driver would send an UPDATE for each row. INTERVAL is a binary search in the ids.
        same, varying = split_constant(columns)
        order = sorted(range(len(ids)), key=ids.__getitem__)
        pick = f"ELT(INTERVAL(id, {commas(sorted(ids))}), {','.join(['%s'] * len(ids))})"
        changes = [f"{name} = %s" for name in same] + [f"{name} = {pick}" for name in varying]
        params = [*same.values(), *(values[i] for values in varying.values() for i in order)]
        sql = f"UPDATE {self.by_id} SET {', '.join(changes)} WHERE {self.has_id(ids)}"
        run(sql, self.values(params))

    def delete(self, table: str, ids: Sequence[int]) -> int:
        # Given IN, a DELETE scans in spite of FORCE INDEX, and waits for users' uncommitted rows.
        listed = " UNION ALL ".join(f"SELECT {row_id} AS id" for row_id in ids)
        return run(
            f"DELETE {table} FROM ({listed}) AS listed"
            f" STRAIGHT_JOIN {table} FORCE INDEX (PRIMARY) ON {table}.id = listed.id"
        )

    def finish(self, jobs: Finished, offset: int, alone: bool = False) -> int:
        place = f"INTERVAL(id, {commas(jobs.ids)})"

        def moment(times: Sequence[int]) -> str:
            microseconds = f"ELT({place}, {commas([(t + offset) // 1000 for t in times])})"
            return f"TIMESTAMP '1970-01-01 00:00:00' + INTERVAL {microseconds} MICROSECOND"

        results = jobs.results if any(jobs.results) else ()
        result = f"ELT({place}, {','.join(['%s'] * len(results))})" if results else "NULL"
        return run(
            f"""UPDATE {self.by_id} SET {FINISH},
            started_at = {moment(jobs.started)}, finished_at = {moment(jobs.ended)},
            result_json = {result} WHERE {self.has_id(jobs.ids)}""",
            results or None,
        )
