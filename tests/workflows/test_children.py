from contextlib import suppress

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_jobs import Fail, JobFailed, chain
from django_jobs.db import clock
from django_jobs.engine import controls
from django_jobs.engine.inline import run_due
from django_jobs.housekeeping import pruning
from django_jobs.models import Batch, Job, Step
from django_jobs.store.outcomes import SUSPENDED, UNWANTED
from django_jobs.workflows import children as family
from tests.apps.flows import jobs
from tests.concurrency.support import end, start, states
from tests.workflows.support import begin, children, go_on, prepare

pytestmark = pytest.mark.django_db


def doubles(run, count=3, **options):
    return run.gather("doubles", (jobs.double.prepare(n) for n in range(count)), **options)


def then_wait(body):
    def waiting(run):
        answer = body(run)
        run.wait_for("go")
        return answer

    return waiting


def grandparent(run):
    return run.call("middle", prepare(lambda run: run.gather("both", [jobs.echo.prepare()] * 2)))


@pytest.mark.parametrize("count", [0, 1, 120])
def test_gather_returns_the_results_in_order_and_enqueues_once(count):
    row = begin(then_wait(lambda run: doubles(run, count)))
    row.signal("go")
    assert go_on(row).result == [n * 2 for n in range(count)]
    assert children().count() == count


def test_children_may_be_workflows():
    row = begin(grandparent)
    for number, child in enumerate(Job.objects.filter(name=jobs.echo.name).order_by("-pk")):
        child.signal("go", number)
    assert go_on(row).result == [[1], [0]]


def test_a_call_in_a_loop_is_a_new_child_each_time():
    row = begin(lambda run: [run.call("next", jobs.double.prepare(n)) for n in range(3)])
    assert row.result == [0, 2, 4]


def test_a_wait_inside_a_step_does_not_answer_for_a_later_one():
    def body(run):
        first = run.step("outer", lambda: run.call("child", jobs.double.prepare(1)))
        return first, run.call("child", jobs.double.prepare(2))

    assert begin(body).result == (2, 4)


def test_a_failure_is_raised_once_all_have_ended():
    jobs.broken.add(0)

    def body(run):
        try:
            run.gather("both", [jobs.double.prepare(0), jobs.echo.prepare()])
        except JobFailed as error:
            return error.job.pk, str(error)

    row = begin(body)
    failed, waiting = children()
    assert row.is_waiting
    waiting.signal("go")
    assert go_on(row).result == (failed.pk, f"{failed} failed: 0 is broken.")


def test_return_exceptions_puts_failures_and_cancellations_in_the_list():
    jobs.broken.add(1)

    def body(run):
        calls = [jobs.double.prepare(2), jobs.double.prepare(1), jobs.echo.prepare()]
        answers = run.gather("all", calls, return_exceptions=True)
        return [each.job.state if isinstance(each, JobFailed) else each for each in answers]

    row = begin(body)
    children().cancel()
    assert go_on(row).result == [4, "failed", "cancelled"]


def test_retrying_the_parent_retries_only_the_children_that_failed_it():
    jobs.broken.update([1, 7])

    def body(run):
        with suppress(JobFailed):
            run.call("optional", jobs.double.prepare(7))
        return run.call("middle", prepare(doubles))

    row = begin(body)
    assert (row.state, row.attempts) == ("failed", 1)
    jobs.broken.clear()
    assert Job.objects.filter(pk=row.pk).retry() == 1
    assert states(children()) == ["failed", "queued", "done", "queued", "done"]
    assert go_on(row).result == [0, 2, 4]


def test_a_failure_that_is_passed_on_in_other_words_is_retried_too():
    jobs.broken.add(1)

    def body(run):
        try:
            return doubles(run)
        except JobFailed as error:
            raise Fail("No pages.") from error

    row = begin(body)
    jobs.broken.clear()
    row.retry()
    assert go_on(row).result == [0, 2, 4]


def test_a_failure_that_was_handled_stands_when_the_child_is_retried():
    jobs.broken.add(0)
    row = begin(then_wait(lambda run: type(doubles(run, 1, return_exceptions=True)[0]).__name__))
    jobs.broken.clear()
    go_on(children().get()).retry()
    assert go_on(children().get()).state == "done"
    row.signal("go")
    assert go_on(row).result == "JobFailed"


def test_cancelling_and_retrying_pass_to_all_descendants():
    row = begin(grandparent)
    assert Job.objects.filter(pk=row.pk).cancel() == 1
    assert states() == ["cancelled"] * 4
    row.retry()
    Job.objects.filter(name=jobs.echo.name).signal("go", 1)
    assert go_on(row).result == [[1], [1]]


def test_children_that_the_canceller_did_not_see_are_cancelled_too():
    def body(run):
        Job.objects.filter(pk=run.id).cancel()
        run.call("late", jobs.echo.prepare())

    begin(body)
    assert states() == ["cancelled", "cancelled"]


def test_a_child_that_runs_through_a_cancel_and_a_retry_starts_again():
    row = prepare(lambda run: doubles(run, 1)).enqueue()
    next(run_due(lambda queue_name: True, scheduled=False))
    running = start()
    assert row.cancel() and row.retry()
    end(running, UNWANTED)
    assert go_on(row).result == [0]


def test_a_cancel_wins_over_a_suspension():
    row = jobs.echo.enqueue()
    running = start()
    row.cancel()
    end(running, SUSPENDED)
    assert states() == ["cancelled"]


def test_deleting_a_workflow_deletes_its_descendants():
    assert begin(grandparent).delete()[0] == 1
    assert not (Job.objects.exists() or Step.objects.exists())


def test_flushed_children_still_answer():
    row = begin(then_wait(doubles))
    assert controls.flush(Job.objects.exclude(pk=children()[1].pk)) == 2
    row.signal("go")
    assert go_on(row).result == [0, 2, 4]


def test_a_child_that_is_deleted_before_it_ends_counts_as_cancelled():
    row = begin(lambda run: run.call("child", jobs.echo.prepare()))
    children().delete()
    assert "was cancelled: It was deleted." in go_on(row).last_error


def test_a_workflow_is_pruned_whole_or_not_at_all():
    def prune():
        pruning.prune(clock.after(1))
        return Job.objects.count(), Batch.objects.count()

    row = begin(then_wait(lambda run: run.call("middle", prepare(doubles))))
    assert prune() == (5, 2)
    row.signal("go")
    go_on(row)
    assert prune() == (0, 0)
    jobs.broken.add(1)
    assert begin(lambda run: len(doubles(run, return_exceptions=True))).state == "done"
    assert prune() == (4, 1)


def test_a_result_that_was_not_stored_is_never_read_as_none():
    row = begin(lambda run: run.call("child", jobs.unstorable.prepare()))
    assert (row.state, row.attempts, children().get().result) == ("failed", 1, None)
    assert "PayloadError" in row.last_error and "result was not stored" in row.last_error


@pytest.mark.once
def test_a_generator_that_raises_leaves_no_children():
    row = begin(
        lambda run: run.gather("all", (jobs.double.prepare(1 // (150 - n)) for n in range(151)))
    )
    assert (row.state, Job.objects.count(), Batch.objects.count()) == ("failed", 1, 0)


@pytest.mark.once
def test_what_could_never_finish_is_refused(monkeypatch):
    monkeypatch.setattr(family, "MAX_CHILDREN", 2)
    assert "at most 2 calls" in begin(doubles).last_error
    links = chain(jobs.double.prepare(1))
    assert "no chain" in begin(lambda run: run.call("links", links)).last_error
    row = begin(lambda run: run.call("same", jobs.ordered.prepare("x")), kind=jobs.ordered)
    assert "its parent has its key" in row.last_error


def test_reading_the_results_takes_no_more_statements_for_more_children():
    counts = {}

    def body(run, count):
        with CaptureQueriesContext(connection) as queries:
            doubles(run, count)
        counts[count] = len(queries)

    begin(body, 2)
    begin(body, 40)
    assert counts[2] == counts[40] == 3


def test_a_grandchild_that_needs_the_workflows_key_is_refused():
    def middle(run):
        run.call("grandchild", prepare(lambda run: None, kind=jobs.ordered))

    def body(run):
        run.call("child", prepare(middle))

    row = begin(body, kind=jobs.ordered)
    assert row.state == "failed"
    assert "could never start" in row.last_error
