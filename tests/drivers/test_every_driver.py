"""The same behaviour on every driver. The scenarios of one driver share a worker."""

import re
from contextlib import suppress
from datetime import timedelta

import pytest
from django.db import transaction

from django_jobs import batch, chain, enqueue_many
from django_jobs.models import Job
from tests.apps.drivers import jobs
from tests.apps.drivers.models import Mark, Parcel
from tests.apps.flows import jobs as flows
from tests.drivers.helpers import SMALL, all_done, marks, reaches
from tests.support import wait_for

pytestmark = pytest.mark.django_db(transaction=True)


def a_rollback_leaves_nothing(driver):
    with suppress(KeyError), transaction.atomic():
        jobs.mark.enqueue("rolled back")
        raise KeyError
    assert not Job.objects.exists()


def a_saved_model_runs_its_handler(driver):
    Parcel.objects.create(label="parcel")
    wait_for(lambda: marks("parcel"))


def a_failed_attempt_is_repeated(driver):
    assert reaches(jobs.flaky.enqueue(), "done").attempts == 2


def a_delay_passes(driver):
    row = reaches(jobs.mark.using(run_after=0.3).enqueue("late"), "done")
    assert driver == "sync" or row.started_at >= row.enqueued_at + timedelta(seconds=0.3)


def priorities_hold(driver):
    enqueue_many(jobs.mark.using(priority=n).prepare(f"priority {n}") for n in (0, 9, -9))
    wait_for(lambda: len(marks("priority")) == 3)
    assert marks("priority") == ["priority 9", "priority 0", "priority -9"]


def a_key_keeps_its_order(driver):
    enqueue_many(jobs.in_line.prepare("a", f"line {n}") for n in range(3))
    wait_for(lambda: marks("line") == ["line 0", "line 1", "line 2"])


def a_chain_in_a_batch_ends_with_its_callback(driver):
    links = chain(jobs.mark.prepare("link 1"), jobs.mark.prepare("link 2"))
    batch([links], then=jobs.mark.prepare("link end")).enqueue()
    wait_for(lambda: marks("link") == ["link 1", "link 2", "link end"])


def a_job_enqueues_another(driver):
    jobs.parent.enqueue("family")
    wait_for(lambda: marks("family") == ["family parent", "family child"])


def a_mebibyte_of_arguments_arrives(driver):
    assert reaches(jobs.size.enqueue("x" * 1_048_000), "done").result == 1_048_000


def a_failed_job_runs_again_when_retried(driver):
    with suppress(Mark.DoesNotExist):
        jobs.needs.enqueue("mended")
    row = reaches(Job.objects.get(name=jobs.needs.name), "failed")
    Mark.objects.create(text="mended")
    assert row.retry()
    reaches(row, "done")


def a_workflow_sleeps_takes_a_signal_and_gathers(driver):
    row = flows.whole.enqueue(3)
    wait_for(lambda: row.steps.filter(kind="signal").exists())
    row.signal("factor", 10)
    assert row.get_result(timeout=30) == 120


SCENARIOS = [
    a_rollback_leaves_nothing,
    a_saved_model_runs_its_handler,
    a_failed_attempt_is_repeated,
    a_delay_passes,
    priorities_hold,
    a_key_keeps_its_order,
    a_chain_in_a_batch_ends_with_its_callback,
    a_job_enqueues_another,
    a_workflow_sleeps_takes_a_signal_and_gathers,
    a_mebibyte_of_arguments_arrives,
    a_failed_job_runs_again_when_retried,
]


@pytest.mark.parametrize("driver", ["database", "redis", "sqs", "sync"])
def test_jobs_behave_the_same(driver, request, settings, worker):
    if driver == "redis":
        request.getfixturevalue("redis")
    elif driver == "sqs":
        request.getfixturevalue("sqs").create()
    else:
        settings.DJANGO_JOBS = {"DRIVER": driver}
    if driver != "sync":
        process = worker(*SMALL, "--queue", "default")

    for scenario in SCENARIOS:
        scenario(driver)

    all_done()
    assert len(marks()) == len(set(marks()))
    if driver != "sync":
        warnings = re.findall(r"WARNING (\S+)", process.output)
        assert warnings == [jobs.flaky.name, jobs.needs.name]


@pytest.mark.once
def test_one_worker_serves_queues_that_have_changed_drivers(sqs, redis, settings, worker):
    settings.DJANGO_JOBS = {}
    for name in ("third", "second", "first"):
        jobs.mark.using(queue_name=name).enqueue(name)
    settings.DJANGO_JOBS = {"QUEUES": {"first": "sqs", "second": "redis"}, "SQS": sqs.settings}
    sqs.create("first")

    process = worker(*SMALL, "--queue", "first,second,third")

    all_done()
    assert marks() == ["first", "second", "third"]
    for name in ("first", "second", "third"):
        reaches(jobs.mark.using(queue_name=name).enqueue("new"), "done")
    wait_for(lambda: sqs.depth("first") == 0)
    assert process.stop() == 0
