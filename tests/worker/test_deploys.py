import os
import signal
import time
from datetime import timedelta

import pytest

from django_jobs import enqueue_many
from django_jobs.models import Job, Worker
from django_jobs.store.queues import pause, resume
from tests.apps.worker import jobs
from tests.apps.worker.stage import cue, directory, notes
from tests.support import ROOT, manage, wait_for
from tests.worker.watching import ODD, SLOW, enqueue_as, fresh, let_pass, reaches, since, started

pytestmark = pytest.mark.once

RELEASE = """
from django_jobs import job

@job
def version():
    return {}
"""


@pytest.mark.posix
def test_sigterm_to_every_process_lets_jobs_finish_and_a_second_stops_them_uncharged(start):
    finishing, endless, waiting = (jobs.hold.enqueue(name) for name in ("go", "never", "go"))
    process = start("--threads", "2")
    child = started(finishing).pid
    started(endless)
    process.signal(signal.SIGTERM, group=True)
    os.kill(child, signal.SIGTERM)
    process.wait_for_output("Stopping")
    cue()
    reaches("done", finishing)
    assert process.alive
    asked = time.monotonic()
    assert process.stop() == 0
    assert since(asked) < 10
    assert [(fresh(row).state, row.attempts) for row in (endless, waiting)] == [("queued", 0)] * 2
    assert not notes("start", waiting)
    assert not Worker.objects.exists()


@pytest.mark.posix
def test_a_job_that_outlasts_the_grace_goes_back_uncharged_even_if_it_holds_the_gil(start):
    row = jobs.hang_with_subprocesses.enqueue("hold_the_gil")
    process = start("--grace", "1s")
    run = started(row)
    assert process.stop() == 0
    assert (fresh(row).state, row.attempts) == ("queued", 0)
    assert not any(map(jobs.is_running, [run.pid, *run.pids]))


@pytest.mark.windows
def test_ctrl_c_lets_jobs_finish_and_a_second_stops_them_uncharged(start):
    finishing, endless = jobs.hold.enqueue("go"), jobs.hold.enqueue("never")
    process = start("--threads", "2")
    started(finishing), started(endless)
    process.press_ctrl_c()
    process.wait_for_output("Stopping")
    cue()
    assert reaches("done", finishing).attempts == 1
    process.press_ctrl_c()
    assert process.wait() == 0
    assert (fresh(endless).state, endless.attempts) == ("queued", 0)


def test_max_jobs_is_exact(start):
    enqueue_many(jobs.quick.prepare() for _ in range(300))
    assert start("--max-jobs", "120", "--threads", "2").wait(SLOW) == 0
    assert len(notes("start")) == Job.objects.filter(state="done").count() == 120
    assert Job.objects.filter(state="queued", attempts=0).count() == 180


def test_max_time_ends_the_worker(start):
    process = start("--max-time", "1")
    assert process.wait(SLOW) == 0
    assert "--max-time is up" in process.output


def test_flags_give_defaults_and_max_memory_replaces_the_child(start):
    process = start("--max-attempts", "1", "--timeout", "3", "--max-memory", "250MB")
    assert reaches("failed", jobs.fail.enqueue()).attempts == 1
    # Its own option wins, and the error of a database that is not the queue's is its own.
    assert reaches("failed", own := jobs.fail_twice.enqueue()).attempts == 2
    assert own.refunds == 0
    big = started(row := jobs.grow.enqueue(250))
    wait_for(lambda: not jobs.is_running(big.pid))
    assert reaches("done", row).attempts == 1
    assert reaches("failed", jobs.sleep_by_default.enqueue()).last_error == "Timed out after 3 s."
    assert process.output.count("Replacing process") == 1


@pytest.fixture
def release(tmp_path):
    """An app whose code the test can change. Returns the options that install it."""
    (tmp_path / "release").mkdir()
    (tmp_path / "release/__init__.py").touch()
    (tmp_path / "release/jobs.py").write_text(RELEASE.format(1))
    env = {"PYTHONPATH": f"{ROOT}{os.pathsep}{tmp_path}"}
    return {"settings": {"INSTALLED_APPS": ["release"]}, "env": env}


@pytest.mark.windows
def test_reload_sits_out_a_syntax_error(start, release, tmp_path):
    process = start("--reload", **release)
    assert reaches("done", enqueue_as("release.jobs.version")).result == 1

    def save_until_noticed():
        (tmp_path / "release/jobs.py").write_text("def (")
        return "it is to restart" in process.output

    wait_for(save_until_noticed, SLOW)
    process.wait_for_output("SyntaxError", SLOW)
    (tmp_path / "release/jobs.py").write_text(RELEASE.format(22))
    assert reaches("done", enqueue_as("release.jobs.version")).result == 22
    assert process.alive
    assert process.stop() == 0
    assert not Worker.objects.exists()


def test_old_names_run_and_unknown_ones_wait_for_the_deploy(start):
    renamed = enqueue_as("tests.apps.worker.jobs.old_quick")
    new_job = enqueue_as("tests.apps.worker.jobs.not_yet")
    new_argument = enqueue_as(jobs.quick.name, payload='[[],{"colour":"red"}]')
    gone = enqueue_as("tests.apps.worker.jobs.gone", age=timedelta(minutes=16))
    assert start("--burst").wait(SLOW) == 0
    assert fresh(renamed).state == "done"
    for row in (new_job, new_argument):
        assert (fresh(row).state, row.attempts) == ("scheduled", 0)
    assert fresh(gone).state == "failed"
    assert "aliases=" in gone.last_error


def test_a_paused_queue_starts_nothing_until_it_is_resumed(start):
    start()
    running = jobs.hold.enqueue()
    started(running)
    assert pause(" Default ")
    paused = jobs.quick.enqueue()
    cue()
    reaches("done", running, jobs.quick.using(queue_name="other").enqueue())
    assert fresh(paused).state == "queued"
    assert resume("default")
    reaches("done", paused)


def test_children_that_cannot_load_the_project_are_retried_slowly_and_charge_no_job(start):
    cue("break the children")
    row = jobs.quick.enqueue()
    burst = manage("runworker", "--burst", "--processes", "1", settings=ODD, check=False)
    assert burst.returncode == 1
    assert "ImportError: The children cannot load this." in burst.stderr
    assert "cannot load the project" in burst.stderr

    process = start(settings=ODD)
    process.wait_for_output("Trying again in 2 s", SLOW)
    let_pass(1, time.monotonic())
    assert process.output.count("ImportError: The") <= 2
    assert (fresh(row).state, row.attempts) == ("queued", 0)
    (directory() / "break the children").unlink()
    assert reaches("done", row).attempts == 1


def test_a_worker_waits_for_the_migrations_and_a_burst_does_not(start, tmp_path):
    empty = {"DATABASES": {"default": {"NAME": tmp_path / "empty.sqlite3"}}}
    burst = manage("runworker", "--burst", settings=empty, check=False)
    assert (burst.returncode, "manage.py migrate" in burst.stderr) == (1, True)
    process = start(settings=empty)
    process.wait_for_output("manage.py migrate", SLOW)
    manage("migrate", "--run-syncdb", settings=empty)
    process.wait_for_output("serves all queues")


@pytest.mark.posix
def test_a_waiting_worker_handles_sigterm_as_a_containers_first_process_must(start, tmp_path):
    process = start(settings={"DATABASES": {"default": {"NAME": tmp_path / "empty.sqlite3"}}})
    process.wait_for_output("manage.py migrate", SLOW)
    assert process.stop() == 0
