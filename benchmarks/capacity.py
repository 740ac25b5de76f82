"""What a job and a worker cost PostgreSQL."""

import time

from benchmarks.app import jobs, work
from benchmarks.cliffs import WORKER
from benchmarks.measuring import database_cpu, sql, stamps, wait_until, workers
from benchmarks.queues import ours


def _cost_of(count, run):
    """The database's CPU and WAL for each of the jobs that `run` enqueues, until they are done."""
    cpu, [(position,)] = database_cpu(), sql("SELECT pg_current_wal_lsn()")
    run()
    wait_until(ours.is_empty, every=0.1)
    [(written,)] = sql(f"SELECT pg_current_wal_lsn() - '{position}'")
    return {"CPU, µs": 1e6 * (database_cpu() - cpu) / count, "WAL, bytes": int(written) / count}


def _with_worker(measure):
    def benchmark():
        jobs.stamp.enqueue(0)
        with workers([WORKER]):
            wait_until(stamps)
            time.sleep(2)
            return measure()

    return benchmark


@_with_worker
def a_job_in_bulk(count=500_000):
    figures = _cost_of(count, lambda: ours.enqueue_many("empty", range(count)))
    for title, command in {"Table, bytes": "VACUUM", "Compacted": "VACUUM FULL"}.items():
        sql(f"{command} django_jobs_job")
        [(size,)] = sql("SELECT pg_total_relation_size('django_jobs_job')")
        figures[title] = size / count
    return figures


def _singly(count, pause):
    def run():
        for number in range(count):
            jobs.empty.enqueue(*work.arguments("empty", number))
            time.sleep(pause)

    return _cost_of(count, run)


a_job_in_a_stream = _with_worker(lambda: _singly(20_000, 0))
a_job_alone = _with_worker(lambda: _singly(500, 0.02))


@_with_worker
def an_idle_workers_second(seconds=20):
    figures = _cost_of(seconds, lambda: time.sleep(seconds))
    others = "datname = current_database() AND pid <> pg_backend_pid() AND usename IS NOT NULL"
    [(connections,)] = sql(f"SELECT count(*) FROM pg_stat_activity WHERE {others}")
    return figures | {"Connections": connections}
