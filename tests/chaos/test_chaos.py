"""Producers and workers under a storm of faults. docs/guarantees.md has the long run's command.

The seed fixes the jobs and the order of the faults, but not the moment at which each lands.
"""

import fcntl
import json
import os
import random
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress
from itertools import accumulate
from unittest.mock import patch

import pytest
from django.db import Error, connection
from django.db.models import Count, Max, Sum

from django_jobs.models import Attempt, Batch, Job, Signal
from tests.apps.worker import chaos, mischief
from tests.apps.worker.models import Tally
from tests.apps.worker.stage import directory, notes
from tests.chaos.producers import COUNTERS, Producer
from tests.chaos.storm import Storm
from tests.support import wait_for
from tests.support.failover import Account, Pair, Standby

SEED = int(os.environ.get("CHAOS_SEED", 1))
JOBS = int(os.environ.get("CHAOS_JOBS", 1600))
FAULTS = int(os.environ.get("CHAOS_FAULTS", 16))
WORKERS = int(os.environ.get("CHAOS_WORKERS", 2))
PATIENCE = 240 + JOBS / 100


@pytest.fixture
def surroundings(request, db_name):
    """What the storm can do to the database, and the settings with which workers reach it."""
    if db_name == "sqlite":
        yield {}, {}
        return
    database = request.getfixturevalue("private_db")
    parts, address = {"database": database}, {}
    with ExitStack() as stack:
        if db_name == "postgresql":
            parts["pair"] = pair = Pair(database, stack.enter_context(Standby(database)))
            address = pair.address
            stack.enter_context(patch.dict(connection.settings_dict, address))
            stack.callback(connection.close)
        execute = (lambda sql: pair.primary.execute(sql)) if address else database.execute
        parts["account"] = account = Account("worker", connection.vendor, execute)
        account.limit_connections(None)
        yield parts, {"DATABASES": {"default": address | {"USER": account.name}}}


@pytest.mark.timeout(PATIENCE + 20 * FAULTS)
def test_no_job_is_lost_or_stuck_and_every_promise_holds(surroundings, worker):
    parts, settings = surroundings
    names = [*COUNTERS, "rolled back", "callbacks", "early callbacks"]
    Tally.objects.bulk_create(Tally(name=name) for name in names)
    connection.close()

    def start_worker(number):
        threads = "3" if number % 2 else "1"
        flags = ["--processes", "1", "--threads", threads, "--grace", "2"]
        process = worker(*flags, settings=settings, piped=True)
        # The smallest pipe there is, so that a few lines are enough to fill it.
        fcntl.fcntl(process.popen.stdout, fcntl.F_SETPIPE_SZ, 4096)
        return process

    began, dice = time.monotonic(), random.Random(SEED)
    storm = Storm(dice, start_worker, WORKERS, **parts)
    round_size = -(-JOBS // FAULTS)
    producers = [Producer(name, SEED, round_size) for name in "ab"]
    for producer in producers:
        producer.start()
    for number, fault in enumerate(storm.faults(FAULTS)):
        let_workers_catch_up(backlog=2 * round_size)
        producers[number % 2].orders.put(number)
        pid = next_busy_pid(timeout=5 if number else 90)
        time.sleep(dice.uniform(0, 0.2))
        wait_for(lambda fault=fault, pid=pid: storm.deal(fault, pid), 90)
    calm_from = time.monotonic()
    for producer in producers:
        producer.orders.put(None)
    storm.calm()
    for producer in producers:
        producer.join()
    unfinished = Job.objects.filter(finished_at=None)
    wait_for(
        lambda: time.sleep(0.5) or storm.revive() or not unfinished.exists(),
        PATIENCE,
        "Jobs are stuck",
    )

    assert not any("met an error" in process.output for process in storm.everyone)
    assert not any("makes no progress" in process.output for process in storm.everyone)
    killers = Job.objects.filter(name=mischief.kill_the_worker.name)
    assert list(killers.values_list("state", "attempts")) == [("failed", 5)] * len(storm.killers)
    killers.delete()
    runs = read_runs()
    check_nothing_is_lost(producers, runs)
    check_keys_and_limits(producers, runs, storm.long_freezes)
    check_chains_and_batches(runs)
    check_workflows()
    print(json.dumps(figures(storm, runs, began, calm_from), indent=2))


def let_workers_catch_up(backlog):
    """Or on a slow machine the faults would all fall on the first few jobs."""
    deadline = time.monotonic() + 10
    with suppress(Error):
        while Job.objects.filter(state="queued").count() > backlog and time.monotonic() < deadline:
            time.sleep(0.1)
    connection.close()


def next_busy_pid(timeout):
    """The process that is the next to start or end a job, if one does in time."""
    deadline = time.monotonic() + timeout
    with (directory() / "notes").open() as file:
        file.seek(0, os.SEEK_END)
        file.readline()
        while time.monotonic() < deadline:
            if (line := file.readline()).startswith("{") and line.endswith("\n"):
                return json.loads(line)["pid"]
            time.sleep(0.01)
    return None


def read_runs():
    """Runs by their kind, in the order of their starts. One that was killed ends as it starts."""
    ends, runs = {end.run: end.at for end in notes("end")}, defaultdict(list)
    for run in sorted(notes("start"), key=lambda run: run.at):
        run.has_ended, run.until = run.run in ends, ends.get(run.run, run.at)
        runs[run.kind].append(run)
    return runs


def check_nothing_is_lost(producers, runs):
    enqueued = sum((producer.enqueued for producer in producers), Counter())
    assert dict(Job.objects.values_list("name").annotate(Count("id"))) == enqueued
    merged = {"name": chaos.unique.name, "state": "cancelled", "merged_into__isnull": False}
    others = Job.objects.exclude(state="done").exclude(**merged)
    assert not list(others.values_list("name", "state", "attempts", "crashes", "last_error"))
    ran = {run.id for of_a_kind in runs.values() for run in of_a_kind if run.has_ended}
    silent = [chaos.increment, chaos.after_batch, chaos.workflow, chaos.send_signal]
    done = Job.objects.filter(state="done").exclude(name__in=[job.name for job in silent])
    assert set(done.values_list("id", flat=True)) == ran
    assert sum(map(Tally.of, COUNTERS)) == enqueued[chaos.increment.name]
    assert Tally.of("rolled back") == 0


def check_keys_and_limits(producers, runs, long_freezes):
    def slept_through_its_rescue(run):
        return any(
            run.pid in pids and run.until >= since and run.at <= until
            for pids, since, until in long_freezes
        )

    for kind, most in [("ordered", 1), ("unique", 1), ("limited", chaos.CONCURRENCY)]:
        awake = [run for run in runs[kind] if not slept_through_its_rescue(run)]
        for key, at_key in by_key(awake).items():
            changes = sorted([(r.at, 1) for r in at_key] + [(r.until + 1e-9, -1) for r in at_key])
            assert max(accumulate(step for _, step in changes)) <= most, (kind, key)
            if kind == "ordered":
                assert [run.number for run in at_key] == sorted(run.number for run in at_key)
    newest = {key: max(run.number for run in ran) for key, ran in by_key(runs["unique"]).items()}
    assert newest == producers[0].newest | producers[1].newest


def check_chains_and_batches(runs):
    for links in by_key(runs["link"]).values():
        for run in links:
            before = [one for one in links if one.number == run.number - 1 and one.has_ended]
            assert run.number == 0 or min(one.until for one in before) < run.at
    counts = Batch.objects.filter(parent_id=None).values_list(
        "total", "done", "failed", "cancelled"
    )
    assert list(counts) == [(11, 11, 0, 0)] * FAULTS
    assert not Batch.objects.filter(finished_at=None).exists()
    assert (Tally.of("callbacks"), Tally.of("early callbacks")) == (2 * FAULTS, 0)


def check_workflows():
    for row in Job.objects.filter(name=chaos.workflow.name):
        [number] = row.args
        assert row.result == [*range(number, number + chaos.CHILDREN), "early", "late"]
    assert not Signal.objects.exists()


def by_key(runs):
    grouped = defaultdict(list)
    for run in runs:
        grouped[run.key].append(run)
    return grouped


def figures(storm, runs, began, calm_from):
    starts = Counter(run.id for run in runs["plain"])
    ends = Counter(run.id for run in runs["plain"] if run.has_ended)
    last = {run.id: run for run in runs["plain"]}
    repeats = Counter(run.pid for run in runs["plain"] if run.has_ended and run is not last[run.id])
    return {
        "seconds": round(time.monotonic() - began),
        "plain jobs started before the last fault": len(
            {run.id for run in runs["plain"] if run.at < calm_from}
        ),
        "jobs": dict(Job.objects.values_list("name").annotate(Count("id"))),
        "faults": storm.dealt,
        "plain jobs that started more than once": sum(count > 1 for count in starts.values()),
        "plain jobs that ran to their end more than once": sum(n > 1 for n in ends.values()),
        "most finished jobs of one process that ran again": max(repeats.values(), default=0),
        "failed attempts": Attempt.objects.count(),
        "workers killed by jobs": len(notes("kill")),
        **Job.objects.aggregate(most_attempts=Max("attempts"), refunds=Sum("refunds")),
    }
