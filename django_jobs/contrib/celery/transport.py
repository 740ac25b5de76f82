"""The kombu transport `django-jobs://`. It publishes tasks, and says so when asked for more."""

from functools import partial
from queue import Empty
from typing import Any, NoReturn

from celery.backends.rpc import RPCBackend
from django.core.exceptions import ImproperlyConfigured
from kombu import serialization
from kombu.transport import virtual
from kombu.utils.encoding import str_to_bytes

from django_jobs.contrib.celery import SCHEME, apps, publishing, revoking
from django_jobs.contrib.celery.messages import Message
from django_jobs.contrib.celery.startup import NO_CELERY_WORKER, NO_RPC
from django_jobs.engine.async_callers import off_the_event_loop
from django_jobs.models import Job

# The ending of the names of the exchanges and queues of `app.control`.
_CONTROL = ".pidbox"
# Only Redis reads these transport options, and there 0 is the highest priority.
_REDIS_PRIORITIES = {"priority_steps", "queue_order_strategy"}

# By queue, what a `revoke(reply=True)` is about to read in place of the answers of workers.
_replies: dict[str, dict[str, Any]] = {}

_BaseChannel: Any = virtual.Channel
_BaseTransport: Any = virtual.Transport


class Channel(_BaseChannel):  # type: ignore[misc]
    # The body reaches `_put` as the serializer wrote it.
    body_encoding = None

    def basic_publish(self, message: Any, exchange: str, routing_key: str, **kwargs: Any) -> None:
        if exchange and exchange.endswith(_CONTROL):
            self._control(message)
        elif "task" not in message["headers"]:
            _refuse("carry events, messages of protocol 1, or any other that is not a task's")
        else:
            self._inplace_augment_message(message, exchange, routing_key)
            for queue in self._queues(exchange, routing_key) if exchange else [routing_key]:
                self._put(queue, message)

    def queue_declare(self, queue: Any = None, passive: bool = False, **kwargs: Any) -> Any:
        answer = super().queue_declare(queue, passive, **kwargs)
        if not passive:
            return answer
        # This is how monitoring code asks for a queue's length.
        queued = Job.objects.filter(state="queued", queue_name=queue.lower())
        return answer._replace(message_count=queued.count())

    def basic_consume(self, queue: str, *args: Any, **kwargs: Any) -> None:
        if not queue.endswith(_CONTROL):
            raise NotImplementedError(NO_CELERY_WORKER)
        super().basic_consume(queue, *args, **kwargs)

    def _get(self, queue: str, timeout: float | None = None) -> dict[str, Any]:
        if not queue.endswith(_CONTROL):
            raise NotImplementedError(NO_CELERY_WORKER)
        if queue not in _replies:
            raise Empty
        return _replies.pop(queue)

    def _control(self, raw: dict[str, Any]) -> None:
        kind = raw["content-type"]
        command = serialization.loads(raw["body"], kind, raw["content-encoding"], accept={kind})
        if command["method"] != "revoke":
            _refuse(
                f'answer "{command["method"]}": of inspect and control, only revoke works. '
                'Use the admin, or "manage.py jobs status"'
            )
        given, terminate = command["arguments"]["task_id"], command["arguments"].get("terminate")
        ids = [given] if isinstance(given, str) else given
        off_the_event_loop(partial(revoking.revoke, ids, bool(terminate)))
        if reply_to := command.get("reply_to"):
            serializer = serialization.registry.type_to_name[kind]  # type: ignore[attr-defined]
            kind, encoding, body = serialization.dumps({SCHEME: {"ok": "revoked"}}, serializer)
            reply = self.prepare_message(body, 0, kind, encoding, {"ticket": command["ticket"]})
            self._inplace_augment_message(reply, "", "")
            _replies["{routing_key}.{exchange}".format_map(reply_to)] = reply

    def _purge(self, queue: str) -> int:
        if not queue.endswith(_CONTROL):
            _refuse('purge a queue. Use "manage.py jobs cancel"')
        return 0

    def _queues(self, exchange: str, routing_key: str) -> list[str]:
        """The queues that are bound to the exchange, which no worker of Celery's will declare."""
        for app in apps.ours():
            for queue in list(app.amqp.queues.values()):
                if queue.exchange and queue.exchange.type == "fanout":
                    if queue.exchange.name == exchange:
                        _refuse("broadcast a task to every worker")
                else:
                    queue(self).declare()
        if not (queues := sorted(self._lookup(exchange, routing_key))):
            raise ImproperlyConfigured(
                f"No queue in task_queues is bound to the exchange {exchange!r} with the routing "
                f"key {routing_key!r}, so the task would be lost."
            )
        return queues

    def _put(self, queue: str, raw: dict[str, Any], **kwargs: Any) -> None:
        properties, body = raw["properties"], str_to_bytes(raw["body"])
        message = Message(
            raw["headers"], properties, raw["content-type"], raw["content-encoding"], body
        )
        task = apps.find_task(message.headers["task"])
        if (
            task
            and isinstance(task.backend, RPCBackend)
            and not raw["headers"].get("ignore_result")
        ):
            raise ImproperlyConfigured(NO_RPC)
        priority = int(properties.get("priority") or 0)
        if _REDIS_PRIORITIES & self.connection.client.transport_options.keys():
            priority = -priority
        off_the_event_loop(partial(publishing.publish, message, queue, priority))


class Transport(_BaseTransport):  # type: ignore[misc]
    Channel = Channel
    driver_type = driver_name = SCHEME
    # There is no host, and kombu would warn that it falls back to localhost.
    default_connection_params: dict[str, Any] = {}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        publishing.guard_waits()
        revoking.notice_new_ids()


def _refuse(what: str) -> NoReturn:
    raise NotImplementedError(f"The broker {SCHEME}:// cannot {what}.")
