"""Keys, limits, chains and batches together with the rest of the queue."""

from datetime import timedelta

import pytest
from django.db import transaction

from django_jobs import Fail, batch, chain, enqueue_many, schedule
from django_jobs.db import clock
from django_jobs.housekeeping import pruning
from django_jobs.models import Batch, Job
from django_jobs.scheduler import declarations, service
from django_jobs.testing import run_jobs
from tests.apps.keys import jobs
from tests.concurrency.support import FATAL, counts, end, start, states

pytestmark = pytest.mark.usefixtures("ran")


def test_a_scheduled_run_waits_for_its_key_and_folds(monkeypatch, later):
    monkeypatch.setattr(declarations, "declared", {})
    schedule("sync", jobs.unique.prepare("scheduled"), every=timedelta(minutes=1), overlap=True)
    jobs.unique.enqueue("by hand")
    running = start()
    for _ in range(3):
        service.Scheduler().run_round()
        later(60)
    assert start() == []
    end(running)
    assert (len(start()), states()) == (1, ["done", "running", "cancelled"])


def test_failure_handlers_keep_to_their_key():
    enqueue_many(jobs.handled.prepare() for _ in range(3))
    failed = start()
    end(failed, FATAL)
    assert [row.args for row in start()] == [failed[-1:]]


def test_pruning_reopens_no_once_per_key_and_spares_a_batch_that_can_be_retried(ran, later):
    jobs.plans["b"] = [Fail("No.")]
    jobs.once.enqueue("first")
    batch([jobs.plain.prepare("a")]).enqueue()
    broken = batch([chain(jobs.plain.prepare(label) for label in "abc")]).enqueue()
    run_jobs(raise_errors=False)
    later(600)
    pruning.prune(clock.after(-60))
    assert (list(Batch.objects.all()), Job.objects.count()) == ([broken], 3)
    ran.clear()
    jobs.once.enqueue("repeat")
    broken.retry()
    run_jobs()
    assert (ran, counts(broken)) == (["b", "c"], (1, 0, 0, 0))


@pytest.mark.django_db(transaction=True)
def test_the_sync_driver_folds_and_follows_chains_and_batches(ran, settings):
    settings.DJANGO_JOBS = {"DRIVER": "sync"}
    with transaction.atomic():
        jobs.debounced.enqueue("a")
        jobs.debounced.enqueue("b")
    links = chain(jobs.metered.prepare(n) for n in range(4))
    batch([links], then=jobs.ordered.prepare("then")).enqueue()
    assert ran == ["b", 0, 1, 2, 3, "then"]


def test_periods_hold_without_time_zone_support(ran, settings, later):
    settings.USE_TZ, settings.TIME_ZONE = False, "Asia/Tokyo"
    enqueue_many(jobs.metered.prepare() for _ in range(4))
    jobs.debounced.enqueue()
    assert run_jobs() == 3
    later(31)
    assert run_jobs() == 1
    later(31)
    assert run_jobs() == 1


@pytest.mark.django_db(databases="__all__", transaction=True)
@pytest.mark.parametrize("router", ["LaggingReplica", "QueueOnOther"])
def test_everything_stays_on_the_queues_own_database(ran, settings, router):
    settings.DATABASE_ROUTERS = [f"tests.support.routers.{router}"]
    jobs.plans["a"] = [Fail("No.")]
    members = [chain(jobs.once.prepare("a"), jobs.metered.prepare("b"))]
    row = batch(members, then=jobs.unique.prepare("then")).enqueue()
    run_jobs(raise_errors=False)
    row.retry()
    run_jobs()
    assert (ran, row.delete()[0]) == (["a", "a", "b", "then"], 4)
