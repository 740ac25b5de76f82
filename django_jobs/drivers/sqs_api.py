"""The calls that we make to SQS, and what its queues are called."""

import re
from typing import Any
from uuid import uuid4

from django_jobs.api import conf, registry
from django_jobs.drivers.sender import BrokerError, setting_up

BATCH = 10
LONG_POLL = 20
TIMEOUT = 3
# SQS charges for each request, and a missing queue or permission can stay so for months.
ASK_AGAIN_AFTER = 20
# How long a message that was received stays hidden from other workers.
VISIBILITY = 10
# Our messages say nothing about their jobs, so any of them may be deleted for any job.
READY = '{"django_jobs": "ready"}'
WAKE = '{"django_jobs": "wake"}'

_MISSING = ("QueueDoesNotExist", "AWS.SimpleQueueService.NonExistentQueue")
_DEPTH = [f"ApproximateNumberOfMessages{which}" for which in ("", "NotVisible", "Delayed")]


def sqs_name(queue_name: str) -> str:
    base = queue_name.removesuffix(".fifo")
    return f"{conf.get().sqs.get('PREFIX', '')}{re.sub('[.:]', '-', base)}{queue_name[len(base) :]}"


def known_queues() -> set[str]:
    return {name for name in registry.queue_names() if conf.get().driver_of(name) == "sqs"}


class SQS:
    """Every method raises BrokerError, and no other."""

    def __init__(self) -> None:
        self._options = conf.get().sqs.get("CLIENT", {})
        self._clients: dict[bool, Any] = {}
        self._urls: dict[str, str] = {}

    def send(self, queue_name: str, count: int) -> int:
        """Send one batch, and return how many of `count` are left. For 0, send a wake-up."""
        bodies = [READY] * min(count, BATCH) or [WAKE]
        entries: list[dict[str, Any]] = [
            {"Id": str(number), "MessageBody": body} for number, body in enumerate(bodies)
        ]
        for entry in entries:
            if self._url(queue_name).endswith(".fifo"):
                # One group is delivered serially, and a repeated id is dropped without a word.
                entry["MessageGroupId"] = entry["MessageDeduplicationId"] = uuid4().hex
            else:
                # The job is due now, whatever delay the queue has. FIFO queues refuse this.
                entry["DelaySeconds"] = 0
        answer = self._call(queue_name, "send_message_batch", Entries=entries)
        if not answer.get("Successful"):
            raise _explain(queue_name, "send_message_batch", answer["Failed"][0]["Code"])
        return max(count - len(answer["Successful"]), 0)

    def receive(self, queue_name: str, count: int, wait: int) -> list[dict[str, str]]:
        # A poll outlives a worker that exits, so it must not hide what it catches for long.
        options = {"WaitTimeSeconds": wait, "VisibilityTimeout": VISIBILITY}
        answer = self._call(queue_name, "receive_message", MaxNumberOfMessages=count, **options)
        return list({each["MessageId"]: each for each in answer.get("Messages", ())}.values())

    def delete(self, queue_name: str, messages: list[dict[str, str]]) -> list[dict[str, str]]:
        """Returns those that are gone. The others will be delivered again."""
        answer = self._call(queue_name, "delete_message_batch", Entries=_entries(messages))
        return [messages[int(entry["Id"])] for entry in answer.get("Successful", ())]

    def keep_hidden(self, queue_name: str, messages: list[dict[str, str]], seconds: int) -> None:
        """Put off their next delivery, which would count towards the dead-letter queue."""
        entries = [entry | {"VisibilityTimeout": seconds} for entry in _entries(messages)]
        self._call(queue_name, "change_message_visibility_batch", Entries=entries)

    def depth(self, queue_name: str) -> int:
        """About how many messages the queue has, including those that no poll can see now."""
        answer = self._call(queue_name, "get_queue_attributes", AttributeNames=_DEPTH)
        return sum(int(answer["Attributes"].get(name, 0)) for name in _DEPTH)

    def _call(self, queue_name: str, method: str, **options: Any) -> Any:
        url = self._url(queue_name)
        try:
            client = self._client(polls=method == "receive_message")
            return getattr(client, method)(QueueUrl=url, **options)
        except Exception as error:
            raise _explain(queue_name, method, _code(error)) from None

    def _url(self, queue_name: str) -> str:
        if queue_name not in self._urls:
            name = sqs_name(queue_name)
            try:
                client = self._client(polls=False)
                try:
                    answer = client.get_queue_url(QueueName=name)
                except client.exceptions.QueueDoesNotExist:
                    answer = client.get_queue_url(QueueName=f"{name.removesuffix('.fifo')}.fifo")
            except Exception as error:
                raise _explain(queue_name, "get_queue_url", _code(error)) from None
            self._urls[queue_name] = answer["QueueUrl"]
        return self._urls[queue_name]

    def _client(self, polls: bool) -> Any:
        with setting_up:
            # Imported on our own threads, since that takes longer than a request should wait.
            import boto3
            from botocore.config import Config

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


def _entries(messages: list[dict[str, str]]) -> list[dict[str, Any]]:
    return [
        {"Id": str(number), "ReceiptHandle": message["ReceiptHandle"]}
        for number, message in enumerate(messages)
    ]


def _code(error: Exception) -> str:
    """The error's code and not its text, which may quote a password or a session's token."""
    if isinstance(error, TypeError):  # A misspelt key in CLIENT.
        return str(error)
    answer = getattr(error, "response", None) or {}
    return str(answer.get("Error", {}).get("Code") or type(error).__name__)


def _explain(queue_name: str, method: str, code: str) -> BrokerError:
    queue = f'SQS queue "{sqs_name(queue_name)}"'
    action = method.removesuffix("_batch").title().replace("_", "")
    if code in _MISSING:
        return BrokerError(
            f"The {queue} does not exist, or sqs:{action} is not allowed on it. "
            "Create it, or check the region and the PREFIX.",
            ASK_AGAIN_AFTER,
        )
    if code.startswith("AccessDenied"):
        message = f"The permission sqs:{action} on the {queue} is missing."
        return BrokerError(message, ASK_AGAIN_AFTER)
    # Depending on the protocol, these are spelt like KmsAccessDenied or KMS.AccessDeniedException.
    if code.lower().startswith("kms") and "Throttl" not in code:
        return BrokerError(
            f"The KMS key of the {queue} cannot be used: {code}. It must be enabled, and allow "
            "kms:GenerateDataKey and kms:Decrypt.",
            ASK_AGAIN_AFTER,
        )
    return BrokerError(f"{action} on the {queue} fails: {code}.")
