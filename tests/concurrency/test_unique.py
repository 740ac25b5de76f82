import pytest
from django.db import transaction

from django_jobs import Event, Fail, batch, chain, enqueue_many
from django_jobs.models import Job
from django_jobs.testing import run_jobs
from tests.apps.keys import jobs
from tests.apps.keys.models import Article
from tests.concurrency.support import ERROR, admit_all, end, start, states

pytestmark = pytest.mark.usefixtures("ran")


def test_waiting_jobs_fold_into_one_with_the_newest_arguments(ran):
    first, second, third = (jobs.unique.enqueue(label) for label in "abc")
    jobs.unique.enqueue("other", key=2)
    run_jobs()
    assert ran == ["c", "other"]
    for row in (second, third):
        row.refresh_from_db()
        assert (row.state, row.merged_into, row.attempts) == ("cancelled", first, 0)


def test_more_than_one_pass_of_duplicates_still_runs_once_with_the_newest(ran):
    enqueue_many(jobs.unique.prepare(n) for n in range(1100))
    run_jobs()
    assert ran == [1099]


def test_many_crowded_keys_each_run_once_with_the_newest(ran):
    enqueue_many(jobs.unique.prepare(n, key) for n in range(110) for key in range(50))
    assert [row.args[0] for row in start()] == [109] * 50


def test_a_job_folds_into_one_that_is_queued_and_raises_its_priority():
    first = jobs.unique.enqueue("a")
    admit_all()
    jobs.unique.using(priority=9).enqueue("b")
    assert [(row, row.args, row.priority) for row in start()] == [(first, ["b"], 9)]


def test_changes_during_a_run_lead_to_one_more_run_after_it():
    jobs.unique.enqueue("a")
    running = start()
    jobs.unique.enqueue("b")
    jobs.unique.enqueue("c")
    assert start() == []
    end(running)
    assert [row.args for row in start()] == [["c"]]


def test_a_job_keeps_its_key_and_its_arguments_between_attempts(later):
    jobs.unique.enqueue("a")
    end(start(), ERROR)
    jobs.unique.enqueue("b")
    assert start() == []
    later(20)
    assert [row.args for row in start()] == [["a"]]


def test_a_retried_job_folds_and_lends_nobody_its_saved_steps(ran):
    jobs.plans["old"] = [Fail("No.")]
    old = jobs.stepping.enqueue("old")
    run_jobs(raise_errors=False)
    new = jobs.stepping.enqueue("new")
    old.retry()
    run_jobs()
    old.refresh_from_db()
    assert (ran, old.merged_into) == (["old", "new"], new)


def test_a_delayed_job_joins_its_key_when_it_falls_due(ran, later):
    jobs.unique.using(run_after=60).enqueue("late")
    jobs.unique.enqueue("now")
    run_jobs()
    later(61)
    run_jobs()
    assert ran == ["now", "late"]


def test_members_of_chains_and_batches_wait_but_never_fold(ran):
    chain(jobs.unique.prepare("a"), jobs.unique.prepare("b")).enqueue()
    batch([jobs.unique.prepare("c"), jobs.unique.prepare("d")]).enqueue()
    jobs.unique.enqueue("e")
    for label in "abcde":
        [row] = start()
        assert row.args == [label]
        end([row])


def test_a_rolled_back_job_holds_no_key(ran):
    with transaction.atomic():
        jobs.unique.enqueue("gone")
        transaction.set_rollback(True)
    jobs.unique.enqueue("kept")
    run_jobs()
    assert (ran, states()) == (["kept"], ["done"])


def test_updates_of_a_record_merge_and_its_other_events_are_kept(ran):
    article = Article.objects.create(title="a")
    Article.objects.update(title="b")
    Article.objects.update(views=1)
    Article.objects.update(title="c")
    pk = article.pk
    article.delete()
    Article.objects.create(pk=pk, title="x")
    Article.objects.update(title="y")
    run_jobs()
    assert [action for action, _ in ran] == ["create", "update", "delete", "create", "update"]
    assert ran[1][1] == {"title": ("a", "c"), "views": (0, 1)}
    assert ran[4][1] == {"title": ("x", "y")}


def test_a_damaged_event_fails_alone(ran):
    Article.objects.create()
    for views in (1, 2):
        Article.objects.update(views=views)
    Job.objects.filter(pk=Job.objects.latest("pk").pk).update(payload="garbage")
    run_jobs(raise_errors=False)
    assert states() == ["done", "done", "failed"]


def test_debounce_waits_for_quiet(ran, later):
    for label in "abc":
        jobs.debounced.enqueue(label)
        later(20)
        assert run_jobs() == 0
    later(11)
    run_jobs()
    assert ran == ["c"]


def test_debounce_runs_after_ten_periods_without_quiet(ran, later):
    for step in range(16):
        assert run_jobs() == 0
        jobs.debounced.enqueue(step)
        later(19)
    run_jobs()
    assert ran == [15]


def test_run_jobs_can_skip_the_quiet_period(ran):
    enqueue_many(jobs.debounced.prepare(label) for label in "abc")
    run_jobs(scheduled=True)
    assert ran == ["c"]


def test_once_per_drops_repeats_until_its_period_is_over(ran, later):
    first = jobs.once.enqueue("first")
    enqueue_many(jobs.once.prepare("repeat") for _ in range(250))
    run_jobs()
    assert set(Job.objects.exclude(pk=first.pk).values_list("state", "merged_into")) == {
        ("cancelled", first.pk)
    }
    Job.objects.all().delete()
    later(3590)
    jobs.once.enqueue("still a repeat")
    jobs.once.enqueue("other", key=2)
    run_jobs(scheduled=True)
    later(11)
    jobs.once.enqueue("next")
    run_jobs()
    assert ran == ["first", "other", "next"]


def test_the_first_once_per_job_may_be_retried(ran):
    jobs.plans["first"] = [ValueError(), Fail("No.")]
    first = jobs.once.enqueue("first")
    run_jobs(scheduled=True, raise_errors=False)
    jobs.once.enqueue("repeat")
    first.retry()
    run_jobs()
    assert (ran, states()) == (["first"] * 3, ["done", "cancelled"])


def test_a_dropped_member_counts_as_cancelled_and_stops_its_chain(ran):
    members = [jobs.once.prepare("a"), chain(jobs.once.prepare("b"), jobs.plain.prepare("c"))]
    batch(members, finally_=jobs.callback.prepare("finally")).enqueue()
    run_jobs()
    assert ran == ["a", ("finally", 1, 0, 1)]


def event(action, pk, changes=None):
    return Event(action, "keys.deal", pk, {}, changes or {})


def test_a_debounce_with_its_own_key_merges_every_kind_of_event(ran):
    enqueue_many(jobs.recount.prepare(event("create", pk)) for pk in range(20))
    jobs.recount.enqueue(event("delete", 3))
    for old in (1, 2):
        jobs.recount.enqueue(event("update", 4, {"stage": (old, old + 1)}))
    run_jobs(scheduled=True)
    assert ran == [("update", 4, {"stage": (1, 3)})]


def test_an_event_that_cannot_be_merged_fails_alone(ran):
    good = jobs.reindex.enqueue(event("update", 1, {"stage": (0, 1)}))
    bad = jobs.reindex.enqueue(event("update", 1, {"stage": 2}))
    other = jobs.plain.enqueue()
    run_jobs()
    assert states([good, bad, other]) == ["done", "failed", "done"]
    assert "no (old, new) pairs" in Job.objects.get(pk=bad.pk).last_error


def test_any_error_in_admission_fails_a_job_of_that_key_and_stops_no_other(ran, monkeypatch):
    def absorb(same, now):
        raise RuntimeError

    monkeypatch.setattr("django_jobs.concurrency.merging._absorb", absorb)
    rows = [jobs.unique.enqueue(key=key) for key in (1, 1, 2)]
    start()
    assert states([rows[0], rows[2]]) == ["failed", "running"]


def test_a_job_that_has_ever_started_never_takes_other_arguments(ran):
    jobs.plans["old"] = [Fail()]
    first = jobs.stepping.enqueue("old")
    run_jobs(raise_errors=False)
    assert (first.retry(), first.cancel(), first.retry()) == (True, True, True)
    jobs.stepping.enqueue("new")
    run_jobs()
    assert ran == ["old", "new"]


def test_a_job_whose_survivor_is_deleted_was_merged_into_nothing(ran):
    first, second = jobs.unique.enqueue(), jobs.unique.enqueue()
    run_jobs()
    first.delete()
    assert Job.objects.get(pk=second.pk).merged_into is None
