"""What a worker says of itself, and what it does about a stall."""

import time

import pytest
from django.core.management import CommandError
from django.db import connection

from django_jobs import enqueue_many
from django_jobs.models import Job
from django_jobs.worker import unrecorded
from tests.apps.ops.helpers import jobs as command
from tests.apps.worker import jobs, mischief
from tests.apps.worker.stage import cue, directory, notes
from tests.support import wait_for
from tests.worker.watching import (
    ODD,
    SLOW,
    all_end,
    fresh,
    let_pass,
    reaches,
    since,
    started,
    worker_is,
)

IMPATIENT = {"settings": ODD, "env": {"IMPATIENT": 1}}


@pytest.mark.once
def test_a_draining_worker_is_alive_but_does_not_count_as_working(start):
    process = start()
    started(jobs.hold.enqueue())
    worker_is("working")
    assert command("health") == command("health", "--local") == "Healthy.\n"
    process.ask_to_stop()
    assert "signal" in worker_is("draining").state_reason
    with pytest.raises(CommandError, match="is draining"):
        command("health")
    assert "finishing its jobs" in command("health", "--local")


@pytest.mark.once
def test_a_worker_whose_children_cannot_load_is_stuck_with_the_cause(start):
    cue("break the children")
    start(settings=ODD)
    wait_for(lambda: "ImportError: The children cannot" in worker_is("stuck").state_reason, SLOW)
    for flags in ([], ["--local"]):
        with pytest.raises(CommandError, match="ImportError: The children cannot"):
            command("health", *flags)


@pytest.mark.once
def test_queued_jobs_run_while_admission_fails_and_the_worker_says_so(start):
    cue("break admission")
    keyed = jobs.hold_key.enqueue()
    start(**IMPATIENT)
    assert "ZeroDivisionError" in worker_is("stuck").state_reason
    reaches("done", jobs.quick.enqueue())
    (directory() / "break admission").unlink()
    started(keyed)
    worker_is("working")


@pytest.mark.once
def test_a_worker_with_a_hung_thread_makes_way_for_a_fresh_one(start):
    process = start(**IMPATIENT)
    started(running := jobs.hold.enqueue())
    cue("hang the claimer")
    assert worker_is("stuck").state_reason == "The claimer hangs."
    reaches("done", jobs.quick.enqueue())
    cue()
    assert reaches("done", running).attempts == 1
    assert not worker_is("working").name.endswith(f":{process.pid}")
    assert process.stop() == 0


@pytest.mark.once
@pytest.mark.windows
def test_a_log_that_nobody_reads_holds_up_no_job_and_no_shutdown(start):
    process = start(piped=True)
    process.is_reading.clear()
    enqueue_many(jobs.nothing.prepare() for _ in range(4000))
    failing = jobs.fail.enqueue()
    enqueue_many(mischief.log_a_lot.prepare() for _ in range(20))
    all_end()
    assert Job.objects.exclude(state="done", attempts=1).get() == failing
    asked = time.monotonic()
    assert process.stop() == 0
    assert since(asked) < 15


@pytest.mark.once
def test_no_job_starts_while_large_outcomes_wait_to_be_recorded(start):
    cue("hold the recorder")
    enqueue_many(mischief.return_a_lot.prepare() for _ in range(40))
    start(settings=ODD)
    wait_for(lambda: notes("start"), SLOW)
    let_pass(1, time.monotonic())
    assert len(notes("start")) <= unrecorded.MAX_SIZE // 900_000 + 3
    cue("free the recorder")
    all_end()
    assert Job.objects.filter(state="done", attempts=1).count() == len(notes("start")) == 40


@pytest.mark.only_db("postgresql")
def test_the_liveness_probe_passes_while_the_worker_waits_for_the_database(private_db, start):
    process = start(**IMPATIENT)
    worker_is("working")
    private_db.stop()
    connection.close()
    wait_for(lambda: "waiting for the database" in command("health", "--local"))
    with pytest.raises(CommandError, match="cannot be read"):
        command("health")
    process.kill()
    with pytest.raises(CommandError, match="cannot be read"):
        command("health", "--local")
    private_db.start()


@pytest.mark.once
@pytest.mark.parametrize(("flags", "is_logged"), [([], False), (["-v", "1"], True)])
def test_the_level_that_logging_sets_holds_unless_verbosity_is_given(start, flags, is_logged):
    row = jobs.quick.enqueue()
    logging = {"version": 1, "loggers": {"django_jobs": {"level": "ERROR"}}}
    process = start("--burst", *flags, settings={"LOGGING": logging})
    assert (process.wait(SLOW), fresh(row).state) == (0, "done")
    assert ("done in" in process.output) is is_logged
