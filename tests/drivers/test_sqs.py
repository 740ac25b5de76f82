import json
import random
import threading
import time
from datetime import timedelta
from itertools import count

import pytest
from django.db import OperationalError, connection, transaction

from django_jobs import drivers, enqueue_many
from django_jobs.drivers import sender, sqs_api, sqs_receiver
from django_jobs.models import Job
from django_jobs.store.queues import pause, resume
from tests.apps.drivers import jobs
from tests.apps.drivers.models import Parcel
from tests.drivers.helpers import SMALL, all_done, marks, reaches
from tests.drivers.proxy import Refusal
from tests.support import manage, wait_for

pytestmark = [pytest.mark.once, pytest.mark.django_db(transaction=True)]


@pytest.mark.parametrize("fifo", [False, True])
def test_each_queued_job_gets_one_message_in_batches_after_the_commit(sqs, proxy, fifo):
    sqs.create(fifo=fifo)

    with transaction.atomic():
        enqueue_many(jobs.size.prepare("a secret") for _ in range(25))
        assert proxy.calls == []
    drivers.close()

    assert sqs.depth() == 25
    assert [len(sent["Entries"]) for sent in proxy.requests("SendMessageBatch")] == [10, 10, 5]
    assert "secret" not in str(proxy.calls)


def test_a_command_sends_its_messages_before_it_exits(sqs):
    sqs.create()
    code = "from tests.apps.drivers import jobs; [jobs.size.enqueue('') for _ in range(12)]"

    manage("shell", "-c", code)

    assert sqs.depth() == 12


def test_the_depth_follows_the_backlog_of_a_busy_worker(sqs, worker, tmp_path):
    sqs.create()
    worker(*SMALL, "--queue", "default")
    reaches(jobs.size.enqueue(""), "done")
    jobs.size.using(run_after=timedelta(days=1)).enqueue("")
    wait_for(lambda: sqs.depth() == 0)

    def depth_is_backlog(expected):
        wait_for(lambda: Job.objects.filter(state="queued").count() == expected)
        # It holds over several of the listener's rounds.
        wait_for(lambda: all(sqs.depth() == expected for _ in range(10)))

    enqueue_many(jobs.waits_for.prepare(str(tmp_path / str(n // 5))) for n in range(15))
    depth_is_backlog(14)
    (tmp_path / "0").touch()
    depth_is_backlog(9)
    sqs.purge()
    (tmp_path / "1").touch()
    depth_is_backlog(4)
    (tmp_path / "2").touch()
    depth_is_backlog(0)
    wait_for(lambda: [job.state for job in Job.objects.exclude(state="done")] == ["scheduled"])


def test_a_pause_takes_in_requests_and_the_depth_returns_after_it(sqs, worker, tmp_path):
    sqs.create()
    pause("default")
    enqueue_many(jobs.waits_for.prepare(str(tmp_path / "go")) for _ in range(15))
    wait_for(lambda: sqs.depth() == 15)
    sqs.send(json.dumps({"job": jobs.offered.name}))

    process = worker(*SMALL, "--queue", "default")
    wait_for(lambda: sqs.depth() == 0)
    assert Job.objects.filter(state="queued").count() == 16

    assert process.stop() == 0
    resume("default")
    wait_for(lambda: sqs.depth() == 16)
    (tmp_path / "go").touch()
    worker(*SMALL)
    all_done()


def test_every_job_runs_once_whatever_sqs_does_with_the_messages(sqs, proxy, worker):
    chance, turns = random.Random(7), count()

    def throttle_and_fail_half(request, forward):
        if next(turns) % 3 == 0:
            raise Refusal("RequestThrottled")
        kept, failed = request["Entries"][::2], request["Entries"][1::2]
        failures = [{"Id": e["Id"], "Code": "InternalError", "SenderFault": False} for e in failed]
        return forward(request | {"Entries": kept}) | {"Failed": failures}

    def repeat_and_shuffle(request, forward):
        messages = forward(request).get("Messages", [])
        messages = (messages * 2)[: max(len(messages), 4)]
        return {"Messages": chance.sample(messages, len(messages))} if messages else {}

    proxy.rules = {"SendMessageBatch": throttle_and_fail_half, "ReceiveMessage": repeat_and_shuffle}
    sqs.create()
    enqueue_many(jobs.mark.prepare(str(number)) for number in range(15))
    wait_for(lambda: drivers.get("sqs").sender.is_settled and sqs.depth() == 15)

    worker(*SMALL, "--queue", "default")

    all_done()
    assert marks() == [str(number) for number in range(15)]
    wait_for(lambda: sqs.depth() == 0)


def test_a_save_returns_and_its_job_runs_while_sqs_is_silent(sqs, proxy, worker):
    sqs.create()
    over = threading.Event()

    def stay_silent(request, forward):
        over.wait()
        raise Refusal("ServiceUnavailable")

    proxy.rules = dict.fromkeys(["SendMessageBatch", "ReceiveMessage"], stay_silent)
    process = worker(*SMALL, "--queue", "default")
    try:
        wait_for(lambda: proxy.requests("ReceiveMessage"))
        Parcel.objects.create(label="saved")
        assert not drivers.get("sqs").sender.is_settled

        all_done()
        assert marks() == ["saved"]
        assert process.stop() == 0
    finally:
        over.set()


def test_a_missing_queue_is_named_and_holds_up_no_other(sqs, settings, caplog, monkeypatch):
    monkeypatch.setattr(sqs_api, "ASK_AGAIN_AFTER", 0.1)
    settings.DJANGO_JOBS = {"DRIVER": "sqs", "SQS": sqs.settings}
    sqs.create()

    jobs.size.using(queue_name="mail.bulk").enqueue("")
    jobs.size.enqueue("")

    wait_for(lambda: sqs.depth() == 1)
    assert f'The SQS queue "{sqs.settings["PREFIX"]}mail-bulk" does not exist' in caplog.text
    sqs.create("mail.bulk")
    wait_for(lambda: sqs.depth("mail.bulk") == 1)


def test_a_missing_permission_is_named(sqs, proxy, caplog):
    sqs.create()
    proxy.refuse("SendMessageBatch", "AccessDenied")

    jobs.size.enqueue("")

    name = f"{sqs.settings['PREFIX']}default"
    wait_for(lambda: f'permission sqs:SendMessage on the SQS queue "{name}"' in caplog.text)


@pytest.mark.parametrize("scheme", ["http://", ""])
def test_a_failure_never_shows_a_password(sqs, sqs_server, settings, caplog, scheme):
    client = {"endpoint_url": f"{scheme}someone:hunter2@127.0.0.1:{sqs_server.port}x"}
    settings.DJANGO_JOBS = {"DRIVER": "sqs", "SQS": {"CLIENT": client}}

    jobs.size.enqueue("")

    wait_for(lambda: 'on the SQS queue "default" fails' in caplog.text)
    assert "hunter2" not in caplog.text


def test_a_missing_queue_costs_few_requests_while_the_worker_polls_the_table(sqs, proxy):
    wakes = []
    listener = drivers.get("sqs").listener(["default"], lambda: wakes.append(time.monotonic()))
    jobs.size.using(run_after=60).enqueue("")

    listener.start()
    try:
        wait_for(lambda: wakes and wakes[-1] - wakes[0] > 2 * sender.RETRY_AFTER)
    finally:
        listener.stop()
        listener._receivers["default"].join()

    # The sender and the listener have each tried the standard name and the FIFO one.
    assert len(proxy.calls) <= 4


def test_an_outage_leaves_no_flood_of_messages_behind(sqs, proxy, caplog, monkeypatch):
    monkeypatch.setattr(sender, "MOST_UNSENT", 20)
    sqs.create()
    proxy.refuse("SendMessageBatch", "InternalError")
    drivers.notify("default", 1)
    wait_for(lambda: drivers.get("sqs").sender.is_settled)

    drivers.notify("default", 1_000_000)
    proxy.rules = {}

    wait_for(lambda: sqs.depth() and drivers.get("sqs").sender.is_settled)
    assert 20 <= sqs.depth() <= 21


FORK = """
import os, sys, time, warnings
from django_jobs import drivers

warnings.simplefilter("ignore")
drivers.notify("default", 1)
while "boto3" not in sys.modules:
    time.sleep(0.001)
if os.fork():
    os.wait()
else:
    drivers.notify("default", 2)
"""


def test_a_process_that_forks_as_it_first_sends_has_a_child_that_sends_its_own(sqs):
    sqs.create()

    manage("shell", "-c", FORK)

    assert sqs.depth() == 3


@pytest.fixture
def receiver(sqs, monkeypatch):
    """The listener's thread for the default queue, to be stepped by the test."""
    monkeypatch.setattr(sqs_receiver, "RECOUNT_AFTER", 0)
    monkeypatch.setattr(sqs_receiver, "LONG_POLL", 0)
    driver = drivers.get("sqs")
    return sqs_receiver.Receiver("default", driver.sqs, driver.sender, lambda: None)


def backlog_with_one_claimed(receiver, size):
    enqueue_many(jobs.size.prepare("") for _ in range(size + 1))
    wait_for(lambda: receiver.sender.is_settled)
    Job.objects.filter(pk=Job.objects.first().pk).update(state="running")
    receiver.claims = 1


def step_and_settle(receiver, times=1):
    for _ in range(times):
        receiver.step()
        wait_for(lambda: receiver.sender.is_settled)


def test_an_empty_poll_does_not_send_the_backlog_again(proxy, sqs, receiver):
    sqs.create()
    backlog_with_one_claimed(receiver, 15)

    proxy.rules = {"ReceiveMessage": lambda request, forward: {}}
    step_and_settle(receiver, times=3)
    assert sqs.depth() == 16

    proxy.rules = {}
    step_and_settle(receiver)
    assert sqs.depth() == 15


@pytest.mark.parametrize(("fifo", "depth"), [(False, 15), (True, 16)])
def test_a_queue_with_a_delay_gets_no_extra_messages(sqs, receiver, fifo, depth):
    sqs.create(fifo=fifo)
    delay = {"DelaySeconds": "600"}
    sqs.client.set_queue_attributes(QueueUrl=sqs.urls["default"], Attributes=delay)
    backlog_with_one_claimed(receiver, 15)

    step_and_settle(receiver, times=3)

    # Only a standard queue lets a message skip the delay, and so be deleted for the claim.
    assert sqs.depth() == depth


def test_only_the_missing_messages_are_sent_again(proxy, sqs, receiver):
    sqs.create()
    backlog_with_one_claimed(receiver, 15)
    sqs.purge()
    for _ in range(4):
        sqs.send(sqs_api.READY, DelaySeconds=600)

    step_and_settle(receiver)

    assert sqs.depth() == 15


def refuse(*statements):
    def wrapper(execute, sql, *rest):
        if sql.startswith(statements):
            raise OperationalError("attempt to write a readonly database")
        return execute(sql, *rest)

    return connection.execute_wrapper(wrapper)


def test_nothing_is_received_while_the_database_is_read_only(proxy, sqs, receiver):
    sqs.create()
    sqs.send(json.dumps({"job": jobs.offered.name}))

    with refuse("INSERT", "UPDATE", "DELETE"), pytest.raises(OperationalError):
        receiver.step()
    assert not proxy.requests("ReceiveMessage")

    receiver.step()
    assert Job.objects.get().name == jobs.offered.name and proxy.requests("DeleteMessageBatch")


def test_a_request_that_cannot_be_stored_is_kept_hidden_until_it_can(proxy, sqs, receiver):
    sqs.create()
    sqs.send(json.dumps({"job": jobs.offered.name}))

    for _ in range(4):
        with refuse("INSERT"), pytest.raises(OperationalError):
            receiver.step()
    receiver.step()

    assert Job.objects.get().name == jobs.offered.name and proxy.requests("DeleteMessageBatch")
    assert len(proxy.requests("ReceiveMessage")) == 1
    (hidden,) = proxy.requests("ChangeMessageVisibilityBatch")
    assert hidden["Entries"][0]["VisibilityTimeout"] == sqs_receiver.HIDE_FOR


@pytest.mark.parametrize("code", ["KmsAccessDenied", "KMS.AccessDeniedException", "KmsDisabled"])
def test_an_unusable_kms_key_is_named_and_seldom_tried(sqs, proxy, code):
    sqs.create()
    proxy.refuse("SendMessageBatch", code)

    with pytest.raises(sender.BrokerError, match="kms:GenerateDataKey and kms:Decrypt") as raised:
        sqs_api.SQS().send("default", 1)

    assert raised.value.retry_after == sqs_api.ASK_AGAIN_AFTER
