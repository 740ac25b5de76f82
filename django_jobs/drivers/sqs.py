"""The SQS driver. It keeps one message for each queued job, so that the depth is the backlog.

A message is sent for each job that becomes queued, and one is deleted for each that is claimed.
"""

import time
from collections.abc import Callable, Sequence

from django_jobs.api import conf
from django_jobs.drivers.base import Driver, Listener
from django_jobs.drivers.sender import Sender
from django_jobs.drivers.sqs_api import BATCH, SQS, known_queues
from django_jobs.drivers.sqs_receiver import Receiver

# An idle worker also polls the job table this often, in case a message was never sent.
SWEEP = 5
# Jobs that are enqueued within this time share a request.
GATHER = 0.01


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
        self._receivers: dict[str, Receiver] = {}

    @property
    def is_drained(self) -> bool:
        receivers = self._receivers.values()
        return self.driver.sender.is_settled and all(
            each.is_quiet or each.caught_up_at == each.claims for each in receivers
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
        # A queue that only using() names becomes known with its first job.
        if queue_name not in self._receivers:
            driver = self.driver
            self._receivers[queue_name] = Receiver(queue_name, driver.sqs, driver.sender, self.wake)
            self._receivers[queue_name].start()
        self._receivers[queue_name].claims += count
        self._receivers[queue_name].wakeup.set()
