import pytest
from asgiref.sync import async_to_sync

from django_jobs import Fail, batch, chain
from django_jobs.db import clock
from django_jobs.models import Alert, Batch, Job, Timer
from django_jobs.store.outcomes import UNSTARTED
from django_jobs.testing import run_jobs
from tests.apps.keys import jobs
from tests.concurrency.support import ERROR, FATAL, admit_all, counts, end, start, states

pytestmark = pytest.mark.usefixtures("ran")


def watched(members, **options):
    callbacks = {name: jobs.callback.prepare(name) for name in ("then", "catch", "finally_")}
    return batch(members, **callbacks, **options).enqueue()


def calls(labels):
    return (jobs.plain.prepare(label) for label in labels)


def test_callbacks_follow_the_last_member_and_find_their_batch(ran):
    row = watched([*calls("a"), chain(calls("bc"))], name="sync")
    assert (row.name, row.total, row.pending, row.finished_at) == ("sync", 2, 2, None)
    run_jobs()
    assert ran == ["a", "b", "c", ("then", 2, 0, 0), ("finally_", 2, 0, 0)]
    assert (counts(row), row.members.count()) == ((2, 0, 0, 0), 3)
    assert row.finished_at


def test_an_empty_batch_succeeds_at_once(ran):
    assert watched([]).finished_at
    run_jobs()
    assert ran == [("then", 0, 0, 0), ("finally_", 0, 0, 0)]


def test_a_generator_that_raises_leaves_nothing():
    def members():
        yield from calls(range(1100))
        raise KeyError

    with pytest.raises(KeyError):
        watched(members())
    assert not Job.objects.exists() and not Batch.objects.exists()


def test_the_first_failure_cancels_only_members_that_have_not_started():
    row = watched([*calls("abc"), chain(calls("de")), *calls("f"), chain(calls("gh"))])
    failing, _running, between, link = start(4)
    end([between], ERROR)
    end([link])
    end([failing], FATAL)
    assert states(row.members) == [
        *("failed", "running", "scheduled", "done", "queued"),
        *("cancelled", "cancelled", "cancelled"),
    ]
    assert counts(row) == (0, 1, 2, 3)
    assert [job.args for job in row.jobs.exclude(pk__in=row.members)] == [["catch"]]


def test_a_member_that_is_handed_back_after_the_failure_is_cancelled_too():
    row = watched(calls("ab"))
    failing, reserved = start()
    end([failing], FATAL)
    end([reserved], UNSTARTED)
    assert counts(row) == (0, 1, 1, 0)


def test_a_large_batch_is_stopped_a_chunk_at_a_time_and_no_member_slips_through(ran):
    jobs.plans[0] = [Fail("No.")]
    row = watched(calls(range(2100)))
    run_jobs(raise_errors=False)
    assert ran == [0, ("catch", 0, 1, 2099), ("finally_", 0, 1, 2099)]
    assert (row.retry(), counts(row), row.finished_at) == (2100, (0, 0, 0, 2100), None)
    admit_all()
    assert counts(row) == (0, 0, 0, 2100)


def test_members_that_wait_for_a_key_or_a_time_are_cancelled_too(ran):
    jobs.plans["a"] = [Fail("No.")]
    row = watched(
        [*(jobs.ordered.prepare(x) for x in "ab"), jobs.plain.using(run_after=9).prepare()]
    )
    jobs.ordered.enqueue("outsider")
    run_jobs(raise_errors=False)
    assert counts(row) == (0, 1, 2, 0)
    assert "outsider" in ran


def test_with_failures_allowed_the_rest_go_on_and_retrying_earns_then(ran):
    jobs.plans.update(a=[Fail("No."), Fail("No.")], c=[Fail("No.")])
    row = watched([*calls("a"), chain(calls("bcd")), *calls("e")], allow_failures=True)
    run_jobs(raise_errors=False)
    assert counts(row) == (1, 2, 0, 0)
    for _ in range(2):
        row.retry()
        run_jobs(raise_errors=False)
    assert [entry for entry in ran if isinstance(entry, tuple)] == [
        ("catch", 1, 2, 0),
        ("finally_", 1, 2, 0),
        ("then", 3, 0, 0),
    ]


def test_a_retried_member_runs_while_another_is_still_failed(ran):
    row = watched(calls("ab"))
    first, second = start()
    end([first, second], FATAL)
    first.retry()
    end([job for job in start() if job == first], UNSTARTED)
    run_jobs()
    assert counts(row) == (1, 1, 0, 0)


def test_a_cancelled_batch_ends_when_its_running_members_have_stopped(ran):
    row = watched([*calls("ab"), chain(calls("cd"))])
    running = start(1)
    assert (row.cancel(), row.pending, run_jobs()) == (4, 1, 0)
    end(running, ERROR)
    run_jobs()
    assert ran == [("finally_", 0, 0, 3)]


def test_deleted_members_count_as_cancelled_unless_they_had_ended(ran):
    row = watched([*calls("abc"), chain(calls("de"))])
    done, _running = start(2)
    end([done])
    row.members.delete()
    run_jobs()
    assert ran == [("finally_", 1, 0, 3)]


def test_thousands_of_failures_are_all_counted_and_reported():
    row = watched(calls(range(1500)), allow_failures=True)
    while members := [job for job in start() if job.name == jobs.plain.name]:
        end(members, FATAL)
    assert (counts(row), Alert.objects.count()) == ((0, 1500, 0, 0), 1500)
    assert row.jobs.filter(name=jobs.callback.name).count() == 2


def test_a_callback_that_fails_is_no_member(ran):
    jobs.plans["then"] = [Fail("No.")]
    row = batch(calls("a"), then=jobs.plain.prepare("then")).enqueue()
    run_jobs(raise_errors=False)
    assert (row.retry(), counts(row), Job.objects.retry()) == (0, (1, 0, 0, 0), 1)
    run_jobs()
    assert (ran, counts(row)) == (["a", "then", "then"], (1, 0, 0, 0))


@pytest.mark.parametrize("delete", [Batch.delete, lambda row: Batch.objects.all().delete()])
def test_deleting_a_batch_deletes_its_jobs_and_calls_nobody(delete):
    assert delete(watched(calls("ab"))) == (3, {"django_jobs.Job": 2, "django_jobs.Batch": 1})
    assert not Job.objects.exists()


def test_progress_is_one_query(django_assert_num_queries):
    row = watched(calls("ab"))
    with django_assert_num_queries(1):
        assert counts(row) == (0, 0, 0, 2)


def test_chains_and_batches_can_be_enqueued_from_async_code():
    async_to_sync(chain(calls("ab")).aenqueue)()
    async_to_sync(batch(calls("cd")).aenqueue)()
    assert run_jobs() == 4


@pytest.mark.once
def test_mistakes_are_refused():
    prepared = batch(calls("a"))
    prepared.enqueue()
    with pytest.raises(ValueError, match="used up"):
        prepared.enqueue()
    with pytest.raises(TypeError, match="a list or a generator"):
        batch(jobs.plain.prepare())
    with pytest.raises(TypeError, match=r"batch\(then=\) takes calls"):
        batch([], then=jobs.plain)
    with pytest.raises(TypeError, match="not Job"):
        batch([jobs.plain.enqueue()]).enqueue()


def test_a_worker_starts_no_member_of_a_large_batch_while_it_is_being_stopped(worker):
    row = batch(jobs.timed.prepare() for _ in range(1100)).enqueue()
    end(start(1), FATAL)
    assert row.members.filter(state="queued").exists()
    Timer.objects.update(due_at=clock.after(3600))
    assert worker("--burst", "--processes", "1", "--no-scheduler", "-v", "0").wait(90) == 0
    assert counts(row) == (0, 1, 1099, 0)


def test_members_that_end_together_count_once_even_if_reported_twice(ran):
    row = watched(calls(range(30)))
    running = start(29)
    running[0].cancel()
    end(running[:20])
    end(running)
    assert counts(row) == (29, 0, 0, 1)
    run_jobs()
    assert ran == [29, ("then", 30, 0, 0), ("finally_", 30, 0, 0)]
