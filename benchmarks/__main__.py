"""Run the benchmarks on throwaway servers, and print their tables as Markdown."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import cache
from itertools import count
from pathlib import Path

from benchmarks import chart
from tests.support import servers
from tests.support.processes import MissingProgram

PEERS = {
    "django_jobs": ("ours", {}),
    "django_jobs, default logging": ("ours", {"BENCH_LOGGING": "1"}),
    "django_jobs, @task": ("our_tasks", {}),
    "PgQueuer, best batch": ("pgq", {"BENCH_BATCH": "300x1,1000x1"}),
    "PgQueuer, default batch": ("pgq", {}),
    "Dramatiq": ("dramatiq", {}),
    "Huey": ("huey", {}),
    "Celery": ("celery", {}),
    "dj-queue": ("djqueue", {}),
    "django-ox": ("ox", {}),
    "Procrastinate": ("procrastinate", {}),
    "django-tasks-db": ("tasks_db", {}),
}
CLIFFS = """usual two_million_done a_million_scheduled a_million_in_a_paused_queue
    a_million_in_an_unserved_queue a_hundred_thousand_behind_a_limit fifty_queues no_statistics
    stale_statistics an_old_snapshot five_ms_to_the_database eight_workers
    a_mix_of_1_ms_and_5_s_jobs"""
FEATURES = """results failing atomic unique_keys ordered_keys one_ordered_key a_limit chains a_batch
    threads async_jobs django_tasks redis_driver sqs_driver bulk_update bulk_delete retrying
    cancelling pruning"""
ADDITIONS = """workflow_steps sleeps signals children fair_groups a_breaker a_rate one_attempt
    on_end dataclasses queued_mail celery_tasks timers_set timers_moved timers_fired
    stored_schedules"""

CAPACITY = "a_job_in_bulk a_job_in_a_stream a_job_alone an_idle_workers_second"

LIMITS = """two_places one_ordered_key one_attempt ten_groups ten_thousand_groups a_new_tenant
    queries_with_one_attempt queries_in_fifty_places queries_at_a_rate queries_behind_a_breaker
    keys_behind_a_snapshot"""

TIMERS = """idle_with_stored_schedules schedules_due_at_once a_changed_schedule
    writes_with_timers a_million_timers"""

REDIS = {"BENCH_DJANGO_JOBS": json.dumps({"DRIVER": "redis"})}

stack, numbers = ExitStack(), count()


class DurablePostgreSQL(servers.PostgreSQL):
    def command(self):
        tuned = ("--fsync", "--max_wal_size", "--dynamic_shared")
        return [part for part in super().command() if not str(part).startswith(tuned)]


@contextmanager
def quietly(server):
    """A server prints its logs as it starts and ends."""
    with redirect_stdout(None):
        server.__enter__()
    try:
        yield server
    finally:
        with redirect_stdout(None):
            server.__exit__()


@cache
def server(name):
    kinds = servers.DATABASES | {"postgresql": DurablePostgreSQL}
    return stack.enter_context(quietly(kinds[name]()))


def measure(module, function, queue="ours", env=None, database="postgresql"):
    name, host = f"bench{next(numbers)}", server(database)
    if database != "sqlite":
        host.execute(f"CREATE DATABASE {name}")
    with tempfile.NamedTemporaryFile() as stamps, quietly(servers.Redis()) as redis:
        environment = {
            "DJANGO_SETTINGS_MODULE": "benchmarks.settings",
            "BENCH_QUEUE": queue,
            "BENCH_DATABASE": json.dumps(host.address(name)),
            "BENCH_REDIS": redis.url,
            "BENCH_STAMPS": stamps.name,
        }
        run = subprocess.run(
            [sys.executable, "-m", "benchmarks.case", module, function],
            env=os.environ | environment | (env or {}),
            capture_output=True,
            text=True,
        )
    if database != "sqlite":
        host.execute(f"DROP DATABASE {name}{' WITH (FORCE)' * (database == 'postgresql')}")
    if run.returncode:
        print(run.stdout[-3000:], run.stderr[-3000:], file=sys.stderr)
        return {"Failed": run.stderr.strip().splitlines()[-1][:80]}
    return json.loads(run.stdout.splitlines()[-1])


def sections():
    """By section, the arguments of `measure` for each row."""
    on_any_database = ["django_jobs", "dj-queue", "django-ox", "django-tasks-db"]
    return {
        "peers": {"Limit": ("side_by_side", "limits")}
        | {name: ("side_by_side", "peers", *peer) for name, peer in PEERS.items()},
        "turns": {
            "empty": ("turns", "empty", "ours", {"BENCH_BATCH": "100x1,300x1,1000x1,3000x1"}),
            "query": ("turns", "query", "ours", {"BENCH_BATCH": "300x1,1000x1,1000x3"}),
        },
        "delay": {
            f"batch {size}": (
                "side_by_side",
                "delay_beside_pgqueuer",
                "ours",
                {"BENCH_BATCH": f"{size}x6"},
            )
            for size in ("10", "1000")
        },
        "events": {
            case.replace("_", " "): ("events", case, "ours", {"BENCH_LIFECYCLE": "1"})
            for case in ("nearby", "two_ms_away")
        },
        "celery": {
            kind: ("celery_tasks", kind, "ours", {"BENCH_CELERY": "1"})
            for kind in ("empty", "query")
        },
        "workflows": {
            name: ("workflows", "peers", engine)
            for name, engine in {"django_jobs": "ours", "Absurd": "absurd", "DBOS": "dbos"}.items()
        },
        "waits": {
            case.replace("_", " "): ("workflows", case)
            for case in ("delays", "a_million_waiting", "growth")
        },
        "memory": {"Worker": ("side_by_side", "memory")},
        **{
            database: {
                name: ("side_by_side", "drain_only", *PEERS[name], database)
                for name in on_any_database
            }
            for database in ("sqlite", "mariadb")
        },
        "cliffs": {case.replace("_", " "): ("cliffs", case) for case in CLIFFS.split()},
        "features": {
            case.replace("_", " "): ("features", case, "ours", REDIS if "redis" in case else {})
            for case in FEATURES.split()
        },
        "additions": {
            f"{case.replace('_', ' ')}, {database}": (
                *("additions", case, "ours"),
                {f"BENCH_{w.upper()}": "1" for w in ("celery", "mail", "timers") if w in case},
                database,
            )
            for case in ADDITIONS.split()
            for database in ("postgresql", "mariadb", "sqlite")
        },
        "capacity": {case.replace("_", " "): ("capacity", case) for case in CAPACITY.split()},
        "timers": {case.replace("_", " "): ("timers", case) for case in TIMERS.split()},
        "limits": {case.replace("_", " "): ("limits", case) for case in LIMITS.split()},
        "pages": {
            f"{size:,} jobs": ("pages", "pages", "ours", {"BENCH_ADMIN": str(size)})
            for size in (20_000, 2_000_000)
        },
    }


def show(value):
    if isinstance(value, str):
        return value
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"


def print_table(title, rows):
    columns = list(dict.fromkeys(column for figures in rows.values() for column in figures))
    print(f"\n| {title} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name, figures in rows.items():
        print(f"| {name} | {' | '.join(show(figures.get(c, '')) for c in columns)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=list(sections()), help="Default: all.")
    parser.add_argument("--only", default="", help="Rows whose names have one of these, a,b.")
    parser.add_argument("--chart", type=Path, help="Write the peers' drain rates to this SVG.")
    options = parser.parse_args()
    # The tests keep their servers' files in memory, where a commit would cost nothing.
    servers.scratch_directory = lambda: Path(tempfile.mkdtemp(prefix="jobs-bench-", dir="/var/tmp"))
    with stack:
        for title in options.sections or sections():
            try:
                rows = {
                    name: measure(*arguments)
                    for name, arguments in sections()[title].items()
                    if any(part in name.lower() for part in options.only.lower().split(","))
                }
            except MissingProgram as error:
                print(f"\nSkipped {title}: {error}.")
                continue
            print_table(title, rows)
            if title == "peers" and options.chart:
                options.chart.write_text(chart.draw(rows))


if __name__ == "__main__":
    main()
