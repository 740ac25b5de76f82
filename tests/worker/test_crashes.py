import os
import signal

import pytest

from django_jobs import enqueue_many
from django_jobs.models import Job
from tests.apps.worker import jobs
from tests.apps.worker.stage import cue, notes
from tests.support import wait_for
from tests.worker.watching import SLOW, fresh, reaches, since, started

pytestmark = pytest.mark.once


@pytest.mark.posix
def test_a_job_that_ends_its_process_fails_with_the_cause_and_harms_no_other(start):
    causes = {
        "sys.exit": "SystemExit: 3",
        "os._exit": "exited with code 4",
        "segfault": "killed by SIGSEGV",
        "out of memory": "killed by SIGKILL, which often means that memory ran out",
    }
    crashers = {}
    for how in causes:
        enqueue_many(jobs.quick.prepare() for _ in range(30))
        crashers[how] = jobs.crash.enqueue(how)
    process = start()
    for how, row in crashers.items():
        last = started(row, times=2)
        reaches("failed", row)
        assert since(last.at) < 2
        assert causes[how] in row.last_error
        assert [attempt.number for attempt in row.history.all()] == [1, 2]
    assert "in crash" in crashers["segfault"].history.last().traceback
    bystanders = Job.objects.filter(name=jobs.quick.name)
    wait_for(lambda: not bystanders.exclude(state="done", attempts=1).exists(), SLOW)
    assert len(notes("start")) == 120 + 8
    assert process.stop() == 0


@pytest.mark.windows
def test_a_child_that_exits_is_replaced_and_one_whose_supervisor_is_killed_ends(start):
    process = start()
    assert reaches("failed", jobs.crash.enqueue("os._exit")).last_error.endswith("with code 4.")
    child = started(jobs.hold.enqueue()).pid
    process.popen.kill()
    wait_for(lambda: not jobs.is_running(child), timeout=5)


def test_after_a_crash_among_threads_each_suspect_runs_alone_and_only_the_culprit_pays(start):
    bystanders = [jobs.hold.enqueue(), jobs.hold.enqueue()]
    culprit = jobs.crash.enqueue("os._exit", cue="crash")
    process = start("--threads", "3", "--burst")
    assert len({started(row).pid for row in [*bystanders, culprit]}) == 1
    cue("crash")
    started(bystanders[0], times=2)
    cue()
    assert process.wait(SLOW) == 0
    assert [(fresh(row).state, row.attempts) for row in bystanders] == [("done", 1)] * 2
    assert (fresh(culprit).state, culprit.last_error) == (
        "failed",
        "Its process exited with code 4.",
    )
    assert len(notes("start", culprit)) == 1 + 2


@pytest.mark.posix
def test_no_child_or_subprocess_outlives_a_killed_supervisor(start):
    row = jobs.hang_with_subprocesses.enqueue("hold_the_gil")
    process = start()
    run = started(row)
    process.signal(signal.SIGKILL)
    _left_the_group, orphan = run.pids
    wait_for(lambda: not any(map(jobs.is_running, [run.pid, orphan])), timeout=5)


@pytest.mark.posix
def test_a_frozen_idle_child_keeps_no_job_and_is_replaced(start):
    process = start()
    frozen = started(row := jobs.quick.enqueue()).pid
    reaches("done", row)
    os.kill(frozen, signal.SIGSTOP)
    row = reaches("done", jobs.quick.enqueue())
    assert (row.attempts, row.history.count()) == (1, 0)
    assert "does not answer" in process.output
    wait_for(lambda: not jobs.is_running(frozen))
