"""Timeouts, cancel() and delete(), which all stop a running job the same way."""

import time

import pytest
from django.db import connection

from django_jobs.models import Job
from tests.apps.worker import jobs
from tests.apps.worker.stage import cue, notes
from tests.support import wait_for
from tests.support.processes import IS_WINDOWS
from tests.worker.watching import fresh, reaches, since, started


def times_out(how):
    row = jobs.hang.enqueue(how)
    run = started(row)
    reaches("failed", row)
    assert since(run.at) + 0.1 >= 1 and since(run.at) < 1 + 5
    assert row.last_error == "Timed out after 1 s."
    # Windows has no signal with which to ask a process for its stacks before it is killed.
    assert IS_WINDOWS or f"in {how}" in row.history.get().traceback
    return run


@pytest.mark.once
@pytest.mark.posix
def test_a_timeout_stops_any_job_within_five_seconds_and_says_where_it_was(start, points):
    start()
    for how in ["sleep", "read_silent_socket", "hold_the_gil", "swallow_everything"]:
        assert not jobs.is_running(times_out(how).pid)
    times_out("sleep_in_atomic")
    assert points() == 0


@pytest.mark.only_db("postgresql")
def test_a_timeout_also_ends_the_query_on_the_server(start):
    start()
    times_out("run_a_long_query")
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT query FROM pg_stat_activity"
            " WHERE datname = current_database() AND wait_event = 'PgSleep'"
        )
        assert cursor.fetchall() == []


@pytest.mark.once
@pytest.mark.posix
def test_a_retry_overlaps_no_thread_or_subprocess_of_the_run_that_timed_out(start):
    start("--processes", "2")
    reaches("done", jobs.leave_things_running.enqueue())
    [retry] = notes("retry")
    assert retry.alive == []
    assert not jobs.is_running(notes("tick")[0].pid)
    assert notes("tick")[-1].at < retry.at


@pytest.mark.once
@pytest.mark.windows
def test_a_timeout_among_threads_costs_the_other_jobs_nothing(start):
    start("--threads", "3")
    bystander = jobs.hold.enqueue("first")
    started(bystander)
    assert "Timed out" in reaches("failed", jobs.poll_too_long.enqueue()).last_error
    cue("first")
    assert (reaches("done", bystander).attempts, len(notes("start", bystander))) == (1, 1)

    # No exception reaches a job that swallows them, so its whole process has to go.
    bystander = jobs.hold.enqueue("second")
    started(bystander)
    times_out("swallow_everything")
    started(bystander, times=2)
    cue("second")
    assert (reaches("done", bystander).attempts, bystander.history.count()) == (1, 0)


def test_cancel_and_delete_stop_a_running_job_and_only_then_free_its_key(start):
    process = start("--threads", "2")
    first, second, third = (jobs.hold_key.enqueue() for _ in range(3))
    started(first)
    asked = time.monotonic()
    assert first.cancel()
    reaches("cancelled", first)
    assert since(asked) < 5
    assert notes("end", first)[0].at < started(second).at
    second.delete()
    assert started(third).at > notes("end", second)[0].at
    assert not Job.objects.filter(pk=second.pk).exists()

    plain = jobs.hold.enqueue()
    started(plain)
    plain.delete()
    wait_for(lambda: notes("end", plain), timeout=5)
    cue()
    assert reaches("done", third).attempts == 1
    assert fresh(first).history.count() == 0
    assert "ERROR" not in process.output


@pytest.mark.once
def test_async_jobs_share_one_loop_and_are_stopped_one_by_one(start):
    start("--threads", "5")
    assert "SystemExit" in reaches("failed", jobs.exit_in_a_task.enqueue()).last_error
    cancelled, *others = rows = [jobs.hold_async.enqueue() for _ in range(3)]
    assert len({(started(row).pid, started(row).loop) for row in rows}) == 1
    late = reaches("failed", jobs.hang_async.enqueue())
    assert late.last_error == "Timed out after 1 s."
    assert "in hang_async" in late.history.get().traceback
    cancelled.cancel()
    reaches("cancelled", cancelled)
    assert [end.id for end in notes("end")] == [cancelled.id]
    cue()
    assert [reaches("done", row).result for row in others] == [(0, row.id) for row in others]
    assert len(notes("start")) == 3
