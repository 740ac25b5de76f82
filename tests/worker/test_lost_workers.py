import signal
import time
from datetime import timedelta

import psutil
import pytest
from django.db import connection, transaction
from django.utils import timezone

from django_jobs.db import clock
from django_jobs.engine import liveness, record
from django_jobs.models import Job, Worker
from django_jobs.store.outcomes import DONE, Kind, Outcome, Report
from tests.apps.worker import jobs
from tests.apps.worker.stage import cue, notes
from tests.support import wait_for
from tests.worker.watching import ODD, SLOW, claimed_by_the_dead, fresh, let_pass, reaches, started


@pytest.mark.only_db("postgresql")
def test_jobs_of_a_frozen_worker_move_within_25_seconds_and_its_stale_runs_stop(start, points):
    plain, keyed, atomic = moved = [
        jobs.hold.enqueue(),
        jobs.hold_key.enqueue(),
        jobs.award.enqueue(cue="commit"),
    ]
    frozen = start("--threads", "3")
    [child] = {psutil.Process(started(row).pid) for row in moved}
    # The rescuer's clock is ten minutes ahead, and its own job outlives every heartbeat period.
    long = jobs.hold.enqueue()
    start("--threads", "4", settings=ODD, env={"CLOCK_SKEW": 600})
    started(long)
    delayed = jobs.quick.using(run_after=300).enqueue()
    frozen.signal(signal.SIGSTOP)
    child.suspend()
    stopped = time.monotonic()

    for row in (plain, keyed):
        assert started(row, times=2).at - stopped < 25
    lost = Worker.objects.get(name__endswith=f":{frozen.pid}")
    assert fresh(plain).started_at - lost.heartbeat_at >= timedelta(seconds=liveness.DEAD_AFTER)
    cue("commit")
    child.resume()
    frozen.signal(signal.SIGCONT)
    wait_for(lambda: not jobs.is_running(child.pid), timeout=10)
    cue()
    reaches("done", *moved, long)
    assert [(row.attempts, row.history.count()) for row in moved] == [(2, 1)] * 3
    assert "stopped answering" in plain.history.get().error
    assert (points(), len(notes("committed"))) == (1, 1)
    assert (long.attempts, len(notes("start", long))) == (1, 1)
    assert abs(long.finished_at - timezone.now()) < timedelta(minutes=1)
    assert fresh(delayed).state == "scheduled"
    wait_for(lambda: liveness.live().filter(lost_at=None).count() == 2)
    assert atomic.result == "awarded"


@pytest.mark.once
@pytest.mark.posix
def test_a_child_gives_up_a_key_in_time_when_its_supervisor_is_frozen(start):
    process = start()
    child = started(jobs.hold_key.enqueue()).pid
    process.signal(signal.SIGSTOP)
    wait_for(lambda: not jobs.is_running(child), timeout=liveness.DEAD_AFTER)


@pytest.mark.only_db("postgresql")
def test_the_heart_beats_while_a_migration_locks_the_job_table(start):
    start()
    started(row := jobs.hold.enqueue())
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("LOCK TABLE django_jobs_job")
        cue()
        later = clock.after(liveness.BEAT_EVERY + 1)
        wait_for(lambda: Worker.objects.get().heartbeat_at > later)
    assert reaches("done", row).attempts == 1


@pytest.mark.only_db("sqlite")
def test_an_atomic_job_whose_own_lock_keeps_out_the_heartbeat_is_left_to_finish(start, points):
    row = jobs.award_in_order.enqueue(cue="go")
    start()
    let_pass(liveness.DEAD_AFTER + 1, started(row).at)
    cue()
    assert (reaches("done", row).attempts, len(notes("start")), points()) == (1, 1, 1)


def test_a_burst_rescues_the_jobs_of_a_dead_worker(start):
    again, only_once = jobs.quick.enqueue(), jobs.hang.enqueue("sleep")
    claimed_by_the_dead()
    assert start("--burst").wait(SLOW) == 0
    assert (fresh(again).state, again.attempts) == ("done", 2)
    assert (fresh(only_once).state, notes("start", only_once)) == ("failed", [])
    assert "gone:1 stopped answering" in only_once.last_error


@pytest.mark.parametrize("outcome", [DONE, Outcome(Kind.FATAL, "Late", "Late.")])
@pytest.mark.parametrize("linked", [False, True])
def test_an_outcome_from_a_worker_that_was_given_up_changes_nothing(db, outcome, linked):
    row = jobs.quick.enqueue()
    late = Report(row.id, claimed_by_the_dead(), 1, time.monotonic_ns(), outcome, "", linked)
    liveness.rescue(clock.after(-liveness.DEAD_AFTER))
    claimed_by_the_dead()
    before = Job.objects.values().get()
    assert record.record([late], "gone:1") == record.Recorded()
    assert not record.record_atomically(late._replace(outcome=DONE))
    assert Job.objects.values().get() == before
