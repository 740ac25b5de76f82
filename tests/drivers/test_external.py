import json
import sys
import threading

import pytest
from django.db import OperationalError, connection

from django_jobs import drivers
from django_jobs.db import clock
from django_jobs.drivers import external
from django_jobs.models import Alert, Job, Receipt
from django_jobs.store import insert
from django_jobs.testing import run_jobs
from tests.apps.drivers import jobs
from tests.drivers.helpers import SMALL, marks
from tests.support import manage, wait_for

pytestmark = pytest.mark.django_db


def request(**parts):
    return json.dumps({"job": jobs.offered.name} | parts)


def test_a_message_becomes_one_job_even_after_that_is_deleted():
    for message_id in ("a", "a", "A"):
        external.accept(message_id, request(args=[1], kwargs=None))
    assert [row.args for row in Job.objects.all()] == [[1], [1]]

    Job.objects.all().delete()
    external.accept("a", request())

    assert not Job.objects.exists()


@pytest.mark.django_db(transaction=True)
def test_workers_that_get_the_same_message_at_once_make_one_job():
    together = threading.Barrier(3)

    def receive():
        together.wait()
        external.accept("same", request())
        connection.close()

    threads = [threading.Thread(target=receive) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()

    assert Job.objects.count() == 1


def test_a_receipt_is_kept_for_as_long_as_sqs_could_keep_its_message():
    for days in (14, 16):
        Receipt.objects.create(message_hash=str(days), received_at=clock.after(-days * 86400))

    external.accept("new", request())

    assert [receipt.pk for receipt in Receipt.objects.filter(pk__in=["14", "16"])] == ["14"]


def test_values_are_plain_json_and_never_our_tags():
    value = [{"$": "record", "v": ["auth.user", 1, "default"]}, {"$": "decimal", "v": "1"}, "\0"]

    external.accept("id", request(kwargs={"value": value}))
    run_jobs()

    assert Job.objects.get().result == value


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        pytest.param("hello", "is not JSON", id="text"),
        pytest.param("[" * 200_000, "is not JSON", id="deep"),
        pytest.param(request(args=[float("nan")]), "holds NaN", id="nan"),
        pytest.param('{"job": "a", "args": [1e999]}', "holds 1e999", id="infinite"),
        pytest.param(request(kwargs={"x" * 5000: 1}), "cannot be used", id="long"),
        pytest.param("[1]", "names no job", id="list"),
        pytest.param(request(job=7), "names no job", id="number"),
        pytest.param(request(priority=100), 'unknown key "priority"', id="key"),
        pytest.param(request(args="abc"), '"args" must be a list', id="args"),
        pytest.param(request(kwargs={"other": 1}), "unexpected keyword argument", id="kwargs"),
        pytest.param(request(args=["x" * 2**20]), "MAX_PAYLOAD", id="huge"),
        pytest.param(request(job=jobs.offered.name[:-1]), "Did you mean", id="misspelt"),
        pytest.param(request(job="a\0\x1b[2J"), r"a\x00\x1b[2J", id="escapes"),
        pytest.param(request(job="tests.apps.drivers.unused.run"), "external=True", id="module"),
    ],
)
def test_any_other_message_becomes_a_failed_job(body, reason):
    external.accept("id", body)

    row = Job.objects.get()
    assert (row.state, row.kwargs["secret_body"]) == ("failed", body)
    assert reason in row.last_error and len(row.last_error) <= 1000
    assert row.shown_arguments == {"message_id": "id", "secret_body": "********"}
    assert Alert.objects.count() == 1
    assert "tests.apps.drivers.unused" not in sys.modules


def test_retry_runs_a_refused_request_only_once_its_job_is_external(monkeypatch):
    external.accept("id", request(job=jobs.mark.name, args=["asked"]))
    row = Job.objects.get()

    row.retry()
    run_jobs(raise_errors=False)
    assert marks() == []

    monkeypatch.setitem(jobs.mark.given, "external", True)
    monkeypatch.setattr(jobs.mark, "_resolved", (None, None))
    row.retry()
    run_jobs()
    assert marks() == ["asked"]


@pytest.mark.once
@pytest.mark.django_db(transaction=True)
def test_a_message_is_deleted_only_after_its_row_is_committed(sqs, proxy, monkeypatch):
    real_insert, rows_at_delete = insert.insert_one, []

    def fail_once(*args):
        monkeypatch.setattr(insert, "insert_one", real_insert)
        real_insert(*args)
        raise OperationalError("gone before the commit")

    def count_rows(request, forward):
        rows_at_delete.append(Job.objects.count())
        connection.close()
        return forward(request)

    monkeypatch.setattr(insert, "insert_one", fail_once)
    proxy.rules = {
        "DeleteMessageBatch": count_rows,
        "ReceiveMessage": lambda request, forward: forward(request | {"VisibilityTimeout": 1}),
    }
    sqs.create()
    sqs.send(request())
    listener = drivers.get("sqs").listener(["default"], lambda: None)

    listener.start()
    try:
        assert wait_for(lambda: rows_at_delete) == [1]
    finally:
        listener.stop()
        listener._receivers["default"].join()


@pytest.mark.once
@pytest.mark.django_db(transaction=True)
def test_a_burst_on_all_queues_takes_in_requests_and_leaves_sqs_empty(sqs, settings):
    settings.DJANGO_JOBS = {"QUEUES": {"inbox": "sqs", "default": "sqs"}, "SQS": sqs.settings}
    sqs.create()
    sqs.create("inbox", fifo=True)
    for number in range(3):
        options = {"MessageGroupId": "one", "MessageDeduplicationId": str(number)}
        sqs.send(request(args=[number]), "inbox", **options)

    manage("runworker", *SMALL, "--burst")

    assert [row.result for row in Job.objects.order_by("pk")] == [0, 1, 2]
    assert (sqs.depth("inbox"), sqs.depth()) == (0, 0)


@pytest.mark.once
@pytest.mark.django_db(transaction=True)
def test_a_busy_worker_still_hears_requests_on_another_queue(sqs, settings, worker, tmp_path):
    settings.DJANGO_JOBS = {"QUEUES": {"inbox": "sqs"}, "SQS": sqs.settings}
    sqs.create("inbox")
    for _ in range(3):
        jobs.waits_for.enqueue(str(tmp_path / "never"))
    worker(*SMALL)
    wait_for(Job.objects.filter(state="running").exists)

    sqs.send(request(), "inbox")

    wait_for(Job.objects.filter(name=jobs.offered.name, state="queued").exists)
