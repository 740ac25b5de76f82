"""Children and restarts start as the command did, and a restart overlaps the old jobs."""

import shutil
import sys
import time
from types import SimpleNamespace

import pytest
from django.core.management import call_command

from django_jobs.engine import liveness
from django_jobs.models import Job, Worker
from django_jobs.worker import entry
from django_jobs.worker import restart as restarting
from django_jobs.worker.signals import Signals
from tests.apps.worker import jobs
from tests.apps.worker.stage import cue, notes
from tests.support import Process, project, wait_for
from tests.support.processes import IS_WINDOWS, is_running, run
from tests.worker.watching import (
    ODD,
    SLOW,
    enqueue_as,
    fresh,
    let_pass,
    reaches,
    started,
    worker_is,
)

pytestmark = pytest.mark.once

MANAGE = """
import os, pathlib, sys, time

if __name__ == "__main__":
    here = pathlib.Path(__file__).parent
    with open(os.environ["LOADS"], "a") as loads:
        loads.write("x")
    os.environ.setdefault("FLAVOUR", (here / "flavour").read_text())
    while (here / "load slowly").exists():
        time.sleep(0.02)
    sys.set_up_by_manage = True
    os.chdir(here.anchor)
    from django.core.management import execute_from_command_line
    execute_from_command_line(sys.argv)
"""
JOBS = """
import os, sys
from django_jobs import job

assert sys.set_up_by_manage

@job
def version():
    return [{}, os.environ["FLAVOUR"]]
"""
WRAPPER = """
from django.core.management import BaseCommand, call_command

class Command(BaseCommand):
    def handle(self, **options):
        print("The wrapper runs.")
        call_command("runworker", burst=True, processes=1)
"""


def write_release(folder, number, flavour):
    files = {
        "manage.py": MANAGE,
        "flavour": flavour,
        "release/__init__.py": "",
        "release/jobs.py": JOBS.format(number),
        "release/management/commands/wrapper.py": WRAPPER,
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.fixture
def environment(transactional_db, tmp_path):
    return project.environment({"INSTALLED_APPS": ["release"]}, {"LOADS": tmp_path / "loads"})


def start_in(folder, environment, *flags):
    flags = ["--processes", "1", "--no-scheduler", *flags]
    return Process([sys.executable, "manage.py", "runworker", *flags], cwd=folder, env=environment)


def version():
    return reaches("done", enqueue_as("release.jobs.version")).result


def restart():
    old = set(Worker.objects.values_list("pk", flat=True))
    liveness.request_restart()
    wait_for(Worker.objects.filter(state="working").exclude(pk__in=old).exists, SLOW)


@pytest.mark.windows
def test_each_restart_is_a_fresh_start_beside_the_old_jobs(environment, tmp_path):
    folder = write_release(tmp_path / "site", 1, "mint")
    with start_in(folder, environment) as process:
        assert version() == [1, "mint"]
        running = []
        for number, flavour in [(22, "lime"), (333, "plum")]:
            started(row := jobs.hold.enqueue())
            running.append(row)
            write_release(folder, number, flavour)
            restart()
            # Windows keeps no copy of the environment that a process began with.
            assert version() == [number, "mint" if IS_WINDOWS else flavour]
        assert (tmp_path / "loads").read_text() == "xx" * 3
        assert Worker.objects.filter(state="draining").count() == 2

        process.press_ctrl_c()
        wait_for(lambda: not Worker.objects.filter(state="working").exists())
        cue()
        assert process.wait(SLOW) == 0
    assert [(fresh(row).state, row.attempts) for row in running] == [("done", 1)] * 2
    assert not Worker.objects.exists()


@pytest.mark.posix
def test_a_restart_follows_the_link_to_a_new_release_and_dies_with_the_command(
    environment, tmp_path
):
    current = tmp_path / "current"
    current.symlink_to(old := write_release(tmp_path / "releases/1", 1, "mint"))
    with start_in(current, environment | {"PWD": str(current)}) as process:
        worker_is("working")
        current.unlink()
        current.symlink_to(write_release(tmp_path / "releases/2", 2, "lime"))
        shutil.rmtree(old)
        restart()
        assert version() == [2, "lime"]
        descendants = process.children(recursive=True)
        process.popen.kill()
        wait_for(lambda: not any(map(is_running, descendants)))


@pytest.mark.posix
@pytest.mark.parametrize(("pwd", "found"), [("/", "current/src"), ("releases/1/src",) * 2])
def test_the_link_is_found_where_a_process_manager_sets_no_pwd(tmp_path, monkeypatch, pwd, found):
    (tmp_path / "releases/1/src").mkdir(parents=True)
    (tmp_path / "current").symlink_to(tmp_path / "releases/1")
    monkeypatch.setenv("PWD", str(tmp_path / pwd))
    assert entry._by_its_link(tmp_path / "releases/1/src") == tmp_path / found


def test_a_worker_that_another_command_calls_does_not_repeat_that_command(environment, tmp_path):
    folder, row = write_release(tmp_path / "site", 1, "mint"), enqueue_as("release.jobs.version")
    done = run([sys.executable, "manage.py", "wrapper"], cwd=folder, env=environment)
    assert done.stdout.count("The wrapper runs.") == 1
    assert fresh(row).result == [1, "mint"]


@pytest.mark.windows
def test_a_worker_runs_from_a_script_that_only_sets_django_up(transactional_db):
    row = jobs.quick.enqueue()
    script = (
        "import django; django.setup(); from django.core.management import call_command;"
        "print('The script runs.'); call_command('runworker', burst=True, processes=1)"
    )
    done = run([sys.executable, "-c", script], env=project.environment())
    assert (done.stdout.count("The script runs."), fresh(row).state) == (1, "done")


def test_a_restart_that_comes_while_the_new_worker_loads_is_not_missed(environment, tmp_path):
    folder = write_release(tmp_path / "site", 1, "mint")
    with start_in(folder, environment) as process:
        worker_is("working")
        (folder / "load slowly").touch()
        liveness.request_restart()
        wait_for(lambda: (tmp_path / "loads").read_text() == "xxx", SLOW)
        liveness.request_restart()
        (folder / "load slowly").unlink()
        wait_for(lambda: process.output.count("serves all queues") == 3, SLOW)
        assert version() == [1, "mint"]
        assert process.output.count("it is to restart") == 2


def test_a_worker_runs_inside_a_test(transactional_db, monkeypatch):
    for name, value in project.environment().items():
        monkeypatch.setenv(name, value)
    liveness.request_restart()
    rows = [jobs.quick.enqueue() for _ in range(2)]
    call_command("runworker", max_jobs=1, processes=1, no_scheduler=True)
    assert [fresh(row).state for row in rows] == ["done", "queued"]


@pytest.mark.parametrize("step", ["end", "restart"])
def test_a_worker_inside_a_test_never_runs_the_tests_again(monkeypatch, step):
    starts = []
    monkeypatch.setattr(restarting, "STAND_IN_AFTER", 0)
    monkeypatch.setattr(restarting.Original, "_start", starts.append)
    original = restarting.Original(Signals(), SimpleNamespace(max_jobs=None))
    getattr(original, step)()
    let_pass(0.1, time.monotonic())
    assert (starts, original.finish()) == ([], None)


def test_max_jobs_stays_exact_while_a_long_job_delays_the_exit(start):
    long = jobs.hold.enqueue()
    process = start("--max-jobs", "1")
    started(long)
    worker_is("draining")
    jobs.quick.enqueue()
    children = set(process.children())
    let_pass(restarting.STAND_IN_AFTER + 0.5, time.monotonic())
    assert set(process.children()) == children
    cue()
    assert process.wait(SLOW) == 0
    assert Job.objects.get(state="done") == long


def test_a_stand_in_takes_jobs_while_a_long_one_delays_the_end_of_max_time(start):
    long = jobs.hold.enqueue()
    process = start("--max-time", "1h", settings=ODD)
    started(long)
    cue("let an hour pass")
    worker_is("draining")
    reaches("done", jobs.quick.enqueue())
    cue()
    assert process.wait(SLOW) == 0
    assert (fresh(long).state, len(notes("start", long))) == ("done", 1)
    assert not Worker.objects.exists()
