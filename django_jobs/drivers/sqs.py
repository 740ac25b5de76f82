"""The SQS driver. It keeps one message for each queued job, so that the depth is the backlog.

A message is sent for each job that becomes queued, and one is deleted for each that is claimed.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

from django.db.models import Exists

from django_jobs.api import conf
from django_jobs.db.connection import current
from django_jobs.drivers import external
from django_jobs.drivers.base import POLL, Driver, Listener
from django_jobs.drivers.sender import BrokerError, Sender, complain
from django_jobs.drivers.sqs_api import BATCH, LONG_POLL, READY, SQS, WAKE, known_queues
from django_jobs.engine.service import Service
from django_jobs.models import Job, PausedQueue

SWEEP = 5
# Jobs that are enqueued within this time share a request.
GATHER = 0.01
# If jobs wait and no message comes for this long, their messages are lost.
LOST_AFTER = 3


class SQSDriver(Driver):
    def __init__(self) -> None:
        super().__init__()
        self.sqs = SQS()
        self.sender = Sender(self._send)
        self.own_listener: Listener | None = None

    def notify(self, queue_name: str, count: int) -> None:
        listener = self.own_listener
        if not count and listener and listener.serves(queue_name):
            listener.wake()
        else:
            self.sender.put(queue_name, count)

    def listener(self, queue_names: Sequence[str], wake: Callable[[], None]) -> Listener:
        return SQSListener(queue_names, wake, self)

    def close(self) -> None:
        self.sender.close(30)

    def _send(self, queue_name: str, count: int) -> int:
        left = self.sqs.send(queue_name, count)
        if count < BATCH or left > count - BATCH:
            time.sleep(GATHER)
        return left


class SQSListener(Listener):
    patience = SWEEP

    def __init__(
        self, queue_names: Sequence[str], wake: Callable[[], None], driver: SQSDriver
    ) -> None:
        super().__init__(queue_names, wake)
        self.driver = driver
        self._receivers: dict[str, _Receiver] = {}

    @property
    def is_drained(self) -> bool:
        receivers = self._receivers.values()
        return self.driver.sender.is_settled and all(
            each.is_quiet or each.even_at == each.claims for each in receivers
        )

    def start(self) -> None:
        self.driver.own_listener = self
        for name in self.queue_names or known_queues():
            if conf.get().driver_of(name) == "sqs":
                self.claimed(name, 0)

    def stop(self) -> None:
        self.driver.own_listener = None
        for receiver in self._receivers.values():
            receiver.stop()

    def claimed(self, queue_name: str, count: int) -> None:
        # A queue that only using() names is met with its first job.
        if queue_name not in self._receivers:
            self._receivers[queue_name] = _Receiver(queue_name, self.driver, self.wake)
            self._receivers[queue_name].start()
        self._receivers[queue_name].claims += count
        self._receivers[queue_name].wakeup.set()


class _Receiver(Service):
    """Receives freely while the queue has no backlog, and else one message for each claim."""

    def __init__(self, queue_name: str, driver: SQSDriver, wake: Callable[[], None]) -> None:
        super().__init__(f"listener of {queue_name}")
        self.queue_name, self.wake = queue_name, wake
        self.sqs, self.sender = driver.sqs, driver.sender
        # A paused queue has none, or other services' requests would expire behind it in SQS.
        is_paused = Exists(PausedQueue.objects.filter(name=queue_name))
        self.backlog = Job.objects.filter(~is_paused, state="queued", queue_name=queue_name)
        # Each has one thread that writes it: the claimer, and this one.
        self.claims = self.deleted = 0
        # The last poll brought nothing, and nothing is expected.
        self.is_quiet = False
        # With a backlog, the number of claims at which the deletions last caught up.
        self.even_at: int | None = None

    def step(self) -> float:
        if self.deleted > self.claims and self.backlog.exists():
            # The worker has only just been rung. If it has room, it claims within this time.
            self.wakeup.wait(0.1)
        claims = self.claims
        waiting = self.backlog[:BATCH].count()
        self._give_back(claims, waiting)
        if waiting and self.deleted == claims:
            # Nothing is heard from SQS now, and other workers may empty the queue.
            self.is_quiet, self.even_at = False, claims
            self.wake()
            return POLL
        try:
            self._receive(claims, bool(waiting))
        except BrokerError as error:
            complain(error)
            self.is_quiet = True
            self._poll_until(time.monotonic() + error.retry_after)
        if self.stopping:
            self._give_back(self.claims, BATCH)
        return 0

    def _poll_until(self, moment: float) -> None:
        while time.monotonic() < moment and not self.stopping:
            self.wake()
            time.sleep(POLL)

    def _give_back(self, claims: int, waiting: int) -> None:
        """Replace the messages that we took for jobs that still wait. Other workers hear those."""
        if (surplus := min(self.deleted - claims, waiting)) > 0:
            self.sender.put(self.queue_name, surplus)
        self.deleted = min(self.deleted, claims)

    def _receive(self, claims: int, has_backlog: bool) -> None:
        self.even_at = None
        if has_backlog:
            self.is_quiet = False
            count, wait = min(claims - self.deleted, BATCH), LOST_AFTER
        elif self.is_quiet:
            current().close()
            count, wait = BATCH, LONG_POLL
        else:
            count, wait = BATCH, 1
        messages = self.sqs.receive(self.queue_name, count, wait)
        self.is_quiet = not (messages or has_backlog)
        if messages:
            self._take(messages)
        elif has_backlog:
            self.deleted = self.claims
            if lost := self.backlog.count():
                self.sender.put(self.queue_name, lost)
        if len(messages) < count and not has_backlog:
            # The other messages for our claims went to other workers, or never came.
            self.deleted = max(self.deleted, claims)

    def _take(self, messages: list[dict[str, str]]) -> None:
        self.wake()
        for message in messages:
            if message["Body"] not in (READY, WAKE):
                external.accept(message["MessageId"], message["Body"])
        gone = self.sqs.delete(self.queue_name, messages)
        self.deleted += sum(message["Body"] == READY for message in gone)
