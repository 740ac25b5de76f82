"""What one job leaves in its process or on its connection must not reach the next."""

from collections import Counter

import pytest
from django.db import connection
from django.utils import translation

from django_jobs import enqueue_many
from django_jobs.models import Job
from django_jobs.testing import run_jobs
from django_jobs.worker.child import streams
from tests.apps.worker import jobs, mischief
from tests.apps.worker.stage import notes
from tests.support import ROOT
from tests.worker.watching import SLOW, fresh

# What a job does, and a query whose answer would show that to the next.
LEFT_ON_CONNECTION = {
    "postgresql": [
        ("SET work_mem = '77MB'", "SELECT current_setting('work_mem') = '77MB'"),
        ("SET ROLE pg_monitor", "SELECT current_user = 'pg_monitor'"),
        ("SET TIME ZONE 'Asia/Tokyo'", "SELECT current_setting('TimeZone') <> 'UTC'"),
        (
            "SELECT pg_advisory_lock(7)",
            "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()",
        ),
        ("CREATE TEMP TABLE left_behind (a int)", "SELECT to_regclass('left_behind')"),
    ],
    "mysql": [
        ("SET @left_behind = 1", "SELECT @left_behind"),
        (
            "SELECT GET_LOCK('left', 5)",
            # The server frees the lock of a closed session a moment after the client has gone on.
            "SELECT IF(IS_USED_LOCK('left') = CONNECTION_ID(), 1, NOT GET_LOCK('left', 5))",
        ),
        ("SET SESSION max_error_count = 7", "SELECT @@max_error_count = 7"),
    ],
    "sqlite": [
        ("CREATE TEMP TABLE left_behind (a int)", "SELECT count(*) FROM sqlite_temp_master"),
        ("PRAGMA query_only = 1", "PRAGMA query_only"),
    ],
}
ONE_POOLED = {"DATABASES": {"default": {"OPTIONS": {"pool": {"min_size": 1, "max_size": 1}}}}}


def burst(start, *args, **options):
    process = start("--burst", *args, **options)
    assert process.wait(SLOW) == 0
    return process.output


@pytest.mark.parametrize(
    "options",
    [
        pytest.param(None, id="default"),
        pytest.param(ONE_POOLED, id="connection_options", marks=pytest.mark.only_db("postgresql")),
    ],
)
def test_a_job_gets_a_session_as_good_as_new(start, points, options):
    probes = []
    for statement, probe in LEFT_ON_CONNECTION[connection.vendor]:
        for then_close_old in (False, True):
            mischief.run_sql.enqueue(statement, then_close_old=then_close_old)
            probes.append(mischief.read.enqueue(probe))
    abandoned = mischief.run_sql.enqueue("BEGIN", then_raise=True)
    mischief.add_once.enqueue()
    burst(start, settings=options)
    assert Job.objects.exclude(state="done").get() == abandoned
    assert [probe.args for probe in map(fresh, probes) if probe.result] == []
    assert points() == 1


@pytest.mark.only_db("postgresql")
def test_a_session_that_cannot_be_reset_is_closed(start):
    mischief.fail_at_the_next_reset.enqueue()
    probe = mischief.read.enqueue("SHOW work_mem")
    burst(start)
    assert list(Job.objects.values_list("state", "attempts")) == [("done", 1)] * 2
    assert fresh(probe).result != "77MB"


@pytest.mark.only_db("postgresql")
def test_a_job_may_ask_whether_a_closed_connection_is_usable(start):
    row = mischief.ask_if_usable.enqueue()
    burst(start)
    assert (fresh(row).state, row.result) == ("done", False)


def test_jobs_that_use_the_orm_share_one_session(start):
    rows = [mischief.use_the_orm.enqueue() for _ in range(3)]
    burst(start)
    assert len({fresh(row).result for row in rows} - {None}) == 1


@pytest.mark.once
@pytest.mark.windows
def test_what_is_cheap_to_restore_is_restored_but_not_what_an_import_set(start, tmp_path):
    mischief.change_the_process.enqueue(str(tmp_path))
    after = mischief.describe_the_process.enqueue()
    # A job is no longer checked once it has often been quick and harmless.
    enqueue_many(mischief.set_variable.prepare(value) for value in ([None] * 20 + ["yes"]) * 10)
    burst(start)
    assert not any(row.result for row in Job.objects.filter(name=mischief.set_variable.name))
    assert fresh(after).result == [str(ROOT), None, "yes", None, 0]


@pytest.mark.once
@pytest.mark.posix
def test_the_first_change_that_a_quick_job_makes_is_undone(start):
    harmless = [mischief.make_change.prepare()] * 10
    calls = []
    for change in mischief.CHANGES:
        calls += [mischief.check_the_process.prepare(), *harmless]
        calls += [mischief.make_change.prepare(change), mischief.check_the_process.prepare()]
    enqueue_many(calls)
    # Each change is the first in its process.
    burst(start, "--max-jobs-per-child", "13")
    assert set(Job.objects.values_list("state", flat=True)) == {"done"}


@pytest.mark.once
@pytest.mark.posix
def test_the_functions_that_are_watched_still_pass_for_the_originals(start):
    row = mischief.pickle_what_changes_the_process.enqueue()
    burst(start)
    assert fresh(row).state == "done"


@pytest.mark.once
def test_output_still_works_whatever_an_earlier_job_did_to_it(start):
    deeds = [{"then_close": True}, *({"new_output": name} for name in mischief.NEW_OUTPUTS)]
    for deed in deeds:
        mischief.say.enqueue("Said hello.", **deed)
        mischief.say.enqueue("Said adiós.")
    output = burst(start)
    assert set(Job.objects.values_list("state", flat=True)) == {"done"}
    assert (output.count("Said hello."), output.count("Said adiós.")) == (4, 4)
    assert output.count("so its process is replaced") == 2


@pytest.mark.once
def test_a_child_keeps_only_so_many_streams_of_its_jobs(start):
    enqueue_many(mischief.say.prepare("", "wrapped") for _ in range(streams.MOST_KEPT + 1))
    burst(start)
    pids = Counter(row.result for row in Job.objects.all())
    assert sorted(pids.values()) == [1, streams.MOST_KEPT]


@pytest.mark.once
def test_max_jobs_per_child_is_exact(start):
    enqueue_many(jobs.quick.prepare() for _ in range(45))
    burst(start, "--max-jobs-per-child", "20", "--threads", "2")
    pids = [note.pid for note in notes("start")]
    assert sorted(map(pids.count, set(pids))) == [5, 20, 20]


@pytest.mark.once
def test_a_job_that_leaves_an_event_loop_running_harms_only_itself(start, points):
    culprit, following = mischief.leave_a_loop_running.enqueue(), mischief.add_once.enqueue()
    burst(start)
    assert fresh(culprit).last_error == "ValueError: The page did not load."
    assert (fresh(following).state, points()) == ("done", 1)


@pytest.mark.once
@pytest.mark.posix
def test_a_fork_that_exits_reports_nothing(start):
    row = mischief.fork_and_exit.enqueue()
    # Python warns of any fork() in a process with threads.
    burst(start, env={"PYTHONWARNINGS": ""})
    assert (fresh(row).state, row.result, len(notes("start"))) == ("done", 3, 1)


@pytest.mark.django_db
def test_a_frozen_exception_is_the_jobs_own_error():
    with translation.override("nl"):
        row = mischief.raise_frozen.enqueue()
    with pytest.raises(mischief.Declined):
        run_jobs()
    assert (fresh(row).state, row.attempts) == ("failed", 1)
