import tracemalloc
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction
from django.utils import timezone

from django_jobs import UnknownJobError, batch, chain, current_job, enqueue, enqueue_many, job
from django_jobs.models import Batch, Job
from django_jobs.store import wakeups
from django_jobs.testing import run_jobs
from tests.apps.core import jobs
from tests.apps.core.models import Note

WAYS = {
    "single": jobs.nothing.enqueue,
    "by name": lambda: enqueue(" tests.apps.core.jobs.nothing "),
    "async": async_to_sync(jobs.nothing.aenqueue),
    "delayed": jobs.nothing.using(run_after=5).enqueue,
    "many": lambda: enqueue_many(jobs.nothing.prepare(n) for n in range(3)),
    "chain": chain(jobs.nothing.prepare(), jobs.nothing.prepare()).enqueue,
    "batch": batch([jobs.nothing.prepare()], then=jobs.nothing.prepare()).enqueue,
}


def test_a_job_and_its_message_wait_for_the_commit(transactional_db, monkeypatch):
    told = []
    monkeypatch.setattr(wakeups, "_listeners", [lambda *message: told.append(message)])
    for way, send in WAYS.items():
        with transaction.atomic():
            send()
            assert Job.objects.exists(), way
            transaction.set_rollback(True)
        assert (Job.objects.count(), Batch.objects.count(), told) == (0, 0, []), way
    for send in WAYS.values():
        send()
    assert [count for _, count in told] == [1, 1, 1, 0, 3, 1, 1]


def test_with_autocommit_off_a_rollback_takes_the_jobs_too(transactional_db):
    transaction.set_autocommit(False)
    try:
        for way, send in WAYS.items():
            send()
            transaction.rollback()
            assert (Job.objects.count(), Batch.objects.count()) == (0, 0), way
    finally:
        transaction.rollback()
        transaction.set_autocommit(True)


def test_the_returned_row_is_the_stored_row(db, django_assert_num_queries):
    with django_assert_num_queries(1):
        row = jobs.note.using(priority=3, run_after=60).enqueue("a", number=1)
    stored = Job.objects.get(pk=row.pk)
    for field in Job._meta.concrete_fields:
        assert getattr(row, field.attname) == getattr(stored, field.attname), field.name
    assert (row.state, row.priority, row.args, row.kwargs) == ("scheduled", 3, ["a"], {"number": 1})


def test_a_plain_call_runs_here_and_stores_nothing(db):
    assert jobs.stepping.__name__ == "stepping"
    assert jobs.halfway() is None
    assert jobs.echo(5) == 5
    assert (current_job().id, current_job().step("s", len, "abc")) == (None, 3)
    assert not Job.objects.exists()


def test_our_parameters_never_shadow_a_jobs(db):
    rows = [
        jobs.shadowing.enqueue(name="n", self="s", priority="p", run_after="r"),
        enqueue(jobs.shadowing.name, name="n", self="s", priority="p", run_after="r"),
    ]
    run_jobs()
    assert [Job.objects.get(pk=row.pk).result for row in rows] == [["n", "s", "p", "r"]] * 2


def test_a_call_that_does_not_fit_is_refused(db):
    with pytest.raises(TypeError, match=r"note\(text, number\): missing a required argument"):
        jobs.note.enqueue()
    with pytest.raises(TypeError, match="unexpected keyword argument 'numbre'"):
        jobs.note.enqueue("a", numbre=1)
    with pytest.raises(UnknownJobError, match='Did you mean "tests.apps.core.jobs.note"'):
        enqueue("tests.apps.core.jobs.ntoe")


@pytest.mark.once
def test_a_job_that_no_worker_could_find_is_refused(db):
    @job
    def local():
        pass

    with pytest.raises(UnknownJobError, match="No worker could find"):
        local.enqueue()


def test_enqueue_many_is_all_or_none(transactional_db):
    def calls():
        yield from (jobs.nothing.prepare(n) for n in range(1500))
        raise OSError("the file ended early")

    with pytest.raises(OSError, match="ended early"):
        enqueue_many(calls())
    with pytest.raises(TypeError, match=r"takes calls, such as my_job.prepare"):
        enqueue_many([jobs.nothing.prepare(), jobs.nothing])
    assert not Job.objects.exists()
    assert enqueue_many([]) == 0


def test_enqueue_many_keeps_each_calls_options_and_order(db):
    texts = ["a\0'\"\\%s", "\U0001f4a5", "same", "same"]
    calls = [
        jobs.note.using(priority=n, queue_name=f"q{n}", run_after=n % 2 * 60).prepare(text)
        for n, text in enumerate(texts)
    ]
    assert enqueue_many(calls) == 4
    assert [(j.args[0], j.priority, j.queue_name, j.state) for j in Job.objects.order_by("id")] == [
        (text, n, f"q{n}", "scheduled" if n % 2 else "queued") for n, text in enumerate(texts)
    ]


@pytest.mark.once
def test_enqueue_many_streams(db):
    tracemalloc.start()
    try:
        assert enqueue_many(jobs.echo.prepare(f"{n:>2000}") for n in range(15_000)) == 15_000
        assert tracemalloc.get_traced_memory()[1] < 15_000_000
    finally:
        tracemalloc.stop()


def test_higher_priority_runs_first_and_then_the_oldest_across_queues(db):
    plan = [("a", 0), ("b", 0), ("a", 5), ("c", -100), ("b", 100), ("a", 0), ("c", 5)]
    for number, (queue_name, priority) in enumerate(plan):
        jobs.note.using(queue_name=queue_name, priority=priority).enqueue("", number)
    run_jobs()
    assert [note.number for note in Note.objects.order_by("id")] == [4, 2, 6, 0, 1, 5, 3]


@pytest.mark.parametrize("use_tz", [True, False])
def test_a_delay_is_a_duration_or_a_moment(db, settings, use_tz):
    settings.USE_TZ, settings.TIME_ZONE = use_tz, "America/New_York"
    for run_after in (300, timedelta(minutes=5), timezone.now() + timedelta(minutes=5)):
        jobs.nothing.using(run_after=run_after).enqueue()
    for run_after in (0, timedelta(days=-1), datetime(2020, 1, 1, tzinfo=ZoneInfo("Asia/Tokyo"))):
        jobs.nothing.using(run_after=run_after).enqueue()
    assert run_jobs() == 3
    for row in Job.objects.filter(state="scheduled"):
        assert timedelta(minutes=4) < row.run_after - timezone.now() <= timedelta(minutes=5)
    assert run_jobs(scheduled=True) == 3


@pytest.mark.once
def test_a_naive_moment_is_refused_as_ambiguous():
    with pytest.raises(ValueError, match="has no time zone"):
        jobs.nothing.using(run_after=datetime(2030, 1, 1))


@pytest.mark.once
def test_using_beats_routes_which_beat_the_decorator(settings):
    assert jobs.renamed.prepare().queue_name == "heavy"
    settings.DJANGO_JOBS = {"ROUTES": {"*": "rest", "renamed": " Exact "}}
    assert jobs.renamed.prepare().queue_name == "exact"
    assert jobs.nothing.prepare().queue_name == "rest"
    assert jobs.renamed.using(queue_name="mine").using(priority=1).prepare().queue_name == "mine"


@pytest.mark.django_db(databases="__all__", transaction=True)
@pytest.mark.parametrize(
    ("router", "home"), [("LaggingReplica", "default"), ("QueueOnOther", "other")]
)
def test_the_queue_lives_on_its_write_alias(settings, router, home):
    settings.DATABASE_ROUTERS = [f"tests.support.routers.{router}"]
    record = Note.objects.create()
    row, failing = jobs.echo.enqueue(record), jobs.mourned.enqueue()
    group = batch([jobs.nothing.prepare()]).enqueue()
    run_jobs(raise_errors=False)
    for instance in (row, failing, group):
        instance.refresh_from_db()
    assert (row.state, row.result, failing.history.count(), group.done) == ("done", record, 2, 1)
    assert failing.retry()
    assert Job.objects.using(home).count() == Job.objects.count() == 4
