"""The calls that we make to SQS, and what its queues are called."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from uuid import uuid4

from django_jobs import conf, registry
from django_jobs.drivers.outbox import BrokerError
from django_jobs.text import one_line

BATCH = 10
LONG_POLL = 20
TIMEOUT = 3
# Ours says nothing about a job, so any of them may be deleted for any job.
READY = '{"django_jobs": "ready"}'
WAKE = '{"django_jobs": "wake"}'

_MISSING = ("QueueDoesNotExist", "AWS.SimpleQueueService.NonExistentQueue")


def sqs_name(queue_name: str) -> str:
    base = queue_name.removesuffix(".fifo")
    return f"{conf.get().sqs.get('PREFIX', '')}{re.sub('[.:]', '-', base)}{queue_name[len(base) :]}"


def known_queues() -> set[str]:
    """Of the default queue and those that the settings or a job name, the ones on SQS."""
    config = conf.get()
    names = {job.options.queue_name for job in list(registry.definitions.values())}
    names |= {"default", *config.queues, *config.routes.values()}
    return {name for name in names if config.driver_of(name) == "sqs"}


class SQS:
    """Every method raises BrokerError, and no other."""

    def __init__(self) -> None:
        self._options = conf.get().sqs.get("CLIENT", {})
        self._lock = threading.Lock()
        self._clients: dict[bool, Any] = {}
        self._urls: dict[str, str] = {}

    def send(self, queue_name: str, count: int) -> int:
        """Send one batch, and return how many of `count` are left. For 0, send a wake-up."""
        bodies = [READY] * min(count, BATCH) or [WAKE]
        url = self._url(queue_name)
        entries = [{"Id": str(number), "MessageBody": body} for number, body in enumerate(bodies)]
        for entry in entries if url.endswith(".fifo") else ():
            # One group is delivered serially, and a repeated id is dropped without a word.
            entry["MessageGroupId"] = entry["MessageDeduplicationId"] = uuid4().hex
        with self._errors(queue_name, "SendMessage"):
            answer = self._client().send_message_batch(QueueUrl=url, Entries=entries)
            if not answer.get("Successful"):
                raise RuntimeError(answer["Failed"][0]["Code"])
        return max(count - len(answer["Successful"]), 0)

    def receive(self, queue_name: str, count: int, wait: int) -> list[dict[str, str]]:
        url = self._url(queue_name)
        with self._errors(queue_name, "ReceiveMessage"):
            # A poll outlives a worker that exits, and hides what it catches for this long.
            answer = self._client(polls=True).receive_message(
                QueueUrl=url, MaxNumberOfMessages=count, WaitTimeSeconds=wait, VisibilityTimeout=10
            )
        return list({each["MessageId"]: each for each in answer.get("Messages", ())}.values())

    def delete(self, queue_name: str, messages: list[dict[str, str]]) -> list[dict[str, str]]:
        """Returns those that are gone. The others will be delivered again."""
        url = self._url(queue_name)
        entries = [
            {"Id": str(number), "ReceiptHandle": message["ReceiptHandle"]}
            for number, message in enumerate(messages)
        ]
        with self._errors(queue_name, "DeleteMessage"):
            answer = self._client().delete_message_batch(QueueUrl=url, Entries=entries)
        return [messages[int(entry["Id"])] for entry in answer.get("Successful", ())]

    def _url(self, queue_name: str) -> str:
        if queue_name not in self._urls:
            name = sqs_name(queue_name)
            with self._errors(queue_name, "GetQueueUrl"):
                client = self._client()
                try:
                    answer = client.get_queue_url(QueueName=name)
                except client.exceptions.QueueDoesNotExist:
                    answer = client.get_queue_url(QueueName=f"{name.removesuffix('.fifo')}.fifo")
            self._urls[queue_name] = answer["QueueUrl"]
        return self._urls[queue_name]

    def _client(self, polls: bool = False) -> Any:
        # Imported here, on our own threads, since that takes longer than a request should wait.
        import boto3
        from botocore.config import Config

        with self._lock:
            if polls not in self._clients:
                ours = Config(
                    connect_timeout=TIMEOUT,
                    read_timeout=TIMEOUT + LONG_POLL * polls,
                    # A process that is exiting gives up at the first failure that it sees.
                    retries={"mode": "standard", "total_max_attempts": 1 if polls else 2},
                    max_pool_connections=100,
                )
                config = (self._options.get("config") or Config()).merge(ours)
                options = self._options | {"config": config}
                self._clients[polls] = boto3.Session().client("sqs", **options)
            return self._clients[polls]

    @contextmanager
    def _errors(self, queue_name: str, action: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            name = sqs_name(queue_name)
            code = str((getattr(error, "response", None) or {}).get("Error", {}).get("Code"))
            if code in _MISSING:
                message = (
                    f'The SQS queue "{name}" does not exist, or sqs:{action} is not allowed on it. '
                    "Create it, or check the region and the PREFIX."
                )
            elif "AccessDenied" in code:
                message = f'The permission sqs:{action} on the SQS queue "{name}" is missing.'
            else:
                reason = one_line(re.sub(r"(?<=://)\S*@", "", str(error)), 300).rstrip(".")
                message = f'{action} on the SQS queue "{name}" fails: {reason}.'
            raise BrokerError(message) from None
