from contextlib import closing
from uuid import uuid4

import pytest

from django_jobs import drivers
from django_jobs.drivers.sqs_api import sqs_name
from tests.drivers.proxy import Proxy


class Queues:
    """SQS queues under a prefix of their own, which no poll of an earlier test can reach."""

    def __init__(self, client):
        self.client, self.urls = client, {}
        self.settings = {"PREFIX": f"t{uuid4().hex[:8]}-"}

    def create(self, queue_name="default", fifo=False):
        name, attributes = sqs_name(queue_name), {}
        if fifo:
            name, attributes = f"{name}.fifo", {"FifoQueue": "true"}
        answer = self.client.create_queue(QueueName=name, Attributes=attributes)
        self.urls[queue_name] = answer["QueueUrl"]

    def depth(self, queue_name="default"):
        answer = self.client.get_queue_attributes(
            QueueUrl=self.urls[queue_name], AttributeNames=["All"]
        )["Attributes"]
        kinds = ("", "NotVisible", "Delayed")
        return sum(int(answer[f"ApproximateNumberOfMessages{kind}"]) for kind in kinds)

    def send(self, body, queue_name="default", **options):
        self.client.send_message(QueueUrl=self.urls[queue_name], MessageBody=body, **options)

    def purge(self):
        self.client.purge_queue(QueueUrl=self.urls["default"])


@pytest.fixture(scope="session")
def _sqs_client(_moto):
    with closing(_moto.client()) as client:
        yield client


@pytest.fixture
def sqs(sqs_server, _sqs_client, settings):
    """Puts the default queue on SQS, without creating it."""
    queues = Queues(_sqs_client)
    settings.DJANGO_JOBS = {"QUEUES": {"default": "sqs"}, "SQS": queues.settings}
    yield queues
    drivers.close()


@pytest.fixture
def proxy(sqs, sqs_server, monkeypatch):
    with Proxy(sqs_server) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        yield server
        drivers.close()
        server.shutdown()


@pytest.fixture
def redis(redis_server, settings):
    settings.CACHES = redis_server.settings["CACHES"]
    settings.DJANGO_JOBS = {"DRIVER": "redis"}
    yield redis_server
    drivers.close()


@pytest.fixture(autouse=True)
def _nothing_was_complained_of(monkeypatch):
    monkeypatch.setattr("django_jobs.drivers.sender._complained", {})
