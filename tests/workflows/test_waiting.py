"""Sleeping, and what holds for every kind of wait."""

import contextlib
from datetime import timedelta

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from django_jobs import batch, current_job
from django_jobs.models import Job
from django_jobs.workflows import journal
from tests.apps.flows import jobs
from tests.workflows.support import begin, deploy, go_on, prepare

pytestmark = pytest.mark.django_db


def nap(run):
    run.sleep("nap", 60)
    return "rested"


def test_a_sleep_ends_at_its_time_and_finished_steps_are_not_repeated(later):
    mails = []

    def body(run):
        run.step("mail", mails.append, "welcome")
        return nap(run)

    row = begin(body)
    later(59)
    assert go_on(row).is_waiting
    later(2)
    assert (go_on(row).result, mails) == ("rested", ["welcome"])


@pytest.mark.once
@pytest.mark.parametrize("days", [-1, 1])
def test_a_sleep_until_a_moment(days):
    moment = timezone.now() + timedelta(days=days)
    row = begin(lambda run: run.sleep("until", moment))
    assert (row.state, row.wake_at) == (("scheduled", moment) if days > 0 else ("done", None))


def test_run_jobs_lets_sleeps_pass_in_their_order():
    woken = []

    def body(run, days):
        run.sleep("nap", timedelta(days=days))
        woken.append(days)

    rows = [begin(body, days) for days in (3, 1, 2)]
    go_on(rows[0], scheduled=True)
    assert woken == [1, 2, 3]


def test_a_sleep_in_a_loop_sleeps_each_time(later):
    def body(run):
        for _ in range(3):
            nap(run)

    row, states = begin(body), []
    for _ in range(3):
        later(61)
        states.append(go_on(row).state)
    assert states == ["scheduled", "scheduled", "done"]


@pytest.mark.parametrize("kind", [jobs.once, jobs.expiring])
def test_resuming_is_no_second_start_and_no_late_one(kind, later):
    row = begin(nap, kind=kind)
    later(3600)
    assert (go_on(row).state, row.attempts, row.history.count()) == ("done", 1, 0)


def test_a_resumed_job_has_fresh_attempts():
    attempts = []

    def body(run):
        attempts.append(run.attempt)
        if len(attempts) > 2:
            nap(run)
        if len(attempts) < 5:
            raise ValueError

    row = go_on(begin(body), scheduled=True)
    assert (row.state, attempts) == ("done", [1, 2, 3, 1, 2])
    assert [attempt.number for attempt in row.history.all()] == [1, 2, 3]


@pytest.mark.parametrize(("kind", "state"), [(jobs.ordered, "blocked"), (jobs.limited, "done")])
def test_a_waiting_job_keeps_its_key_and_frees_its_place(kind, state):
    first, second = begin(nap, kind=kind), begin(lambda run: None, kind=kind)
    assert second.state == state
    assert (go_on(first, scheduled=True).state, go_on(second).state) == ("done", "done")


def test_a_waiting_member_outlasts_the_failure_of_its_batch():
    jobs.broken.add(1)
    created = batch([prepare(nap), jobs.double.prepare(1)]).enqueue()
    assert go_on(created.members.order_by("pk")[0], scheduled=True).state == "done"


def test_a_deploy_may_add_remove_and_reorder_steps():
    def old(run):
        run.step("a", str, "old a")
        run.step("b", str, "old b")
        run.wait_for("go", timeout=60)

    def new(run):
        done = [run.step(name, str, f"new {name}") for name in "cba"]
        run.wait_for("other")
        return done

    row = begin(old)
    deploy(row, new)
    # The wait that was removed is over for good, and must not wake the job again and again.
    assert go_on(row, scheduled=True).is_waiting
    row.signal("other")
    assert go_on(row).result == ["new c", "old b", "old a"]


@pytest.mark.once
@pytest.mark.parametrize("then", [lambda run: 1, lambda run: 1 / 0, lambda run: run.step("x", int)])
def test_a_job_that_swallows_its_suspension_waits_all_the_same(then):
    def body(run):
        with contextlib.suppress(BaseException):
            nap(run)
        return then(run)

    row = begin(body)
    assert (row.is_waiting, row.steps.count(), row.last_error) == (True, 1, "")


@pytest.mark.once
@pytest.mark.parametrize(
    "wait",
    [
        nap,
        lambda run: run.wait_for("go"),
        lambda run: run.call("child", jobs.double.prepare(1)),
        lambda run: list(run.each("all", Job.objects.all())),
    ],
)
def test_waiting_in_a_transaction_is_an_error_that_says_so(wait):
    def body(run):
        with transaction.atomic():
            wait(run)

    inside, atomic = begin(body), begin(wait, kind=jobs.atomic)
    assert (inside.state, inside.attempts, atomic.state) == ("failed", 1, "failed")
    assert "inside transaction.atomic()" in inside.last_error
    assert "atomic=True" in atomic.last_error


@pytest.mark.once
@pytest.mark.parametrize(
    ("wait", "message"),
    [
        (lambda run: run.sleep(60, "nap"), "takes a name first"),
        (lambda run: run.sleep("nap", "3 days"), "seconds or a timedelta"),
        (lambda run: run.sleep("nap", timezone.datetime(2040, 1, 1)), "no time zone"),
        (lambda run: run.wait_for(" "), "not empty"),
        (lambda run: run.call("child", jobs.double), "my_job.prepare"),
        (lambda run: run.gather("all", jobs.double.prepare(1)), "use call()"),
        (lambda run: run.each("all", [1]), "takes a queryset"),
        (lambda run: run.each("all", Job.objects.all()[:5]), "no slice"),
    ],
)
def test_bad_input_names_its_cause(wait, message):
    assert message in begin(wait, kind=jobs.once).last_error


def test_run_now_ends_a_sleep_and_no_other_wait():
    sleeper, waiter = begin(nap), begin(lambda run: run.wait_for("go", timeout=60))
    assert Job.objects.all().run_now() == 1
    assert (go_on(sleeper).result, go_on(waiter).is_waiting) == ("rested", True)


def test_a_cancelled_and_retried_sleep_keeps_its_end():
    row = begin(nap)
    due = row.wake_at
    assert row.cancel() and row.retry()
    assert go_on(row).wake_at == due


def test_a_step_costs_one_statement_and_resuming_one_read():
    counts = []

    def body(run):
        with CaptureQueriesContext(connection) as queries:
            for number in range(50):
                run.step(f"step {number}", int, number)
        counts.append(len(queries))
        nap(run)

    go_on(begin(body), scheduled=True)
    assert counts == [50, 1]


def test_a_long_result_comes_back_too():
    def body(run):
        text = run.step("long", lambda: "x" * 10_000)
        nap(run)
        return len(text), run.step("long", int) == text

    assert go_on(begin(body), scheduled=True).result == (10_000, True)


def test_a_step_that_was_rolled_back_runs_again():
    def body(run):
        with transaction.atomic():
            run.step("write", str, "first")
            transaction.set_rollback(True)
        return run.step("write", str, "second")

    assert begin(body).result == "second"


@pytest.mark.once
def test_too_many_steps_are_refused(monkeypatch):
    monkeypatch.setattr(journal, "MAX_STEPS", 3)
    row = begin(lambda run: [run.step(str(n), int) for n in range(4)])
    assert (row.state, row.steps.count()) == ("failed", 3)
    assert "at most 3 steps" in row.last_error


@pytest.mark.once
def test_a_secret_that_a_step_returned_is_masked_in_a_later_error():
    def body(run):
        token = run.step("get_token", str, "Tr0ub4dor-and-3")
        nap(run)
        raise ValueError(f"Refused: {token}")

    row = go_on(begin(body, kind=jobs.once), scheduled=True)
    assert "Refused" in row.last_error and "Tr0ub4dor" not in row.last_error


@pytest.mark.once
def test_a_plain_call_runs_its_children_and_does_not_sleep():
    run = current_job()
    assert nap(run) == "rested"
    assert run.gather("all", [jobs.double.prepare(n) for n in (1, 2)]) == [2, 4]
    with pytest.raises(TimeoutError, match="cannot reach a plain call"):
        run.wait_for("go", timeout=5)
    assert not Job.objects.exists()
