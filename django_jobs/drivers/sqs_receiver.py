"""The thread that receives from one SQS queue, and keeps its depth equal to the backlog.

While jobs are queued, it deletes one message for each job that this worker claims. While none are,
it deletes whatever comes. Messages that are requests from other services become jobs first.

SQS moves a message to the dead-letter queue after a few deliveries. So nothing is received while
the database refuses writes, and a request that could not be stored is kept here until it can be.
"""

import time
from collections.abc import Callable

from django.db import Error
from django.db.models import Exists

from django_jobs.db.connection import release
from django_jobs.drivers import external, receipts
from django_jobs.drivers.base import POLL
from django_jobs.drivers.sender import BrokerError, Sender, complain
from django_jobs.drivers.sqs_api import BATCH, LONG_POLL, READY, SQS, VISIBILITY, WAKE
from django_jobs.engine.service import Service
from django_jobs.models import Job, PausedQueue

# If jobs wait and no message comes for this long, SQS is asked whether it still has theirs.
RECOUNT_AFTER = 3
# A write that succeeded vouches for the database this long, which is less than one redelivery.
WRITABLE_FOR = VISIBILITY / 2
# How long at a time a request that cannot be stored yet is hidden from other workers.
HIDE_FOR = 60


class Receiver(Service):
    def __init__(self, queue_name: str, sqs: SQS, sender: Sender, wake: Callable[[], None]) -> None:
        super().__init__(f"listener of {queue_name}")
        self.queue_name, self.sqs, self.sender, self.wake = queue_name, sqs, sender, wake
        # A paused queue has no backlog, or other services' requests would expire behind it in SQS.
        is_paused = Exists(PausedQueue.objects.filter(name=queue_name))
        self.backlog = Job.objects.filter(~is_paused, state="queued", queue_name=queue_name)
        # Only the claimer's thread writes `claims`, and only this one writes `deleted`.
        self.claims = self.deleted = 0
        # The last poll brought nothing, and nothing is expected.
        self.is_quiet = False
        # With a backlog, the number of claims at which the deletions last caught up.
        self.caught_up_at: int | None = None
        # Messages that were received, and whose requests are not all stored yet.
        self._unstored: list[dict[str, str]] = []
        self._hide_again_at = self._writable_until = 0.0

    def step(self) -> float:
        try:
            if self._unstored:
                self._store_and_delete()
                return 0
            return self._follow_backlog()
        except BrokerError as error:
            complain(error)
            self.is_quiet = True
            self._poll_until(time.monotonic() + error.retry_after)
            return 0
        except Error:
            self._writable_until = 0
            self._hide_unstored()
            raise

    def _follow_backlog(self) -> float:
        if self.deleted > self.claims and self.backlog.exists():
            # The worker has only just been woken. If it has room, it claims within this time.
            release()
            self.wakeup.wait(0.1)
        claims = self.claims
        waiting = self.backlog[:BATCH].count()
        self._give_back(claims, waiting)
        if waiting and self.deleted == claims:
            # Nothing is received now, so the worker polls, and other workers may empty the queue.
            self.is_quiet, self.caught_up_at = False, claims
            self.wake()
            return POLL
        self._receive(claims, bool(waiting))
        if self.stopping:
            self._give_back(self.claims, BATCH)
        return 0

    def _poll_until(self, moment: float) -> None:
        release()
        while time.monotonic() < moment and not self.stopping:
            self.wake()
            time.sleep(POLL)

    def _give_back(self, claims: int, waiting: int) -> None:
        """Replace the messages that we deleted for jobs that still wait, to wake other workers."""
        if (surplus := min(self.deleted - claims, waiting)) > 0:
            self.sender.put(self.queue_name, surplus)
        self.deleted = min(self.deleted, claims)

    def _receive(self, claims: int, has_backlog: bool) -> None:
        self.caught_up_at = None
        if time.monotonic() >= self._writable_until:
            receipts.check_writable()
            self._writable_until = time.monotonic() + WRITABLE_FOR
        if has_backlog:
            self.is_quiet = False
            count, wait = min(claims - self.deleted, BATCH), RECOUNT_AFTER
        elif self.is_quiet:
            count, wait = BATCH, LONG_POLL
        else:
            count, wait = BATCH, 1
        release()
        messages = self.sqs.receive(self.queue_name, count, wait)
        self.is_quiet = not (messages or has_backlog)
        if messages:
            self._unstored, self._hide_again_at = messages, 0
            self._store_and_delete()
        elif has_backlog:
            self._recount()
        if len(messages) < count and not has_backlog:
            # The other messages for our claims went to other workers, or never came.
            self.deleted = max(self.deleted, claims)

    def _recount(self) -> None:
        """Send the messages that are missing, as after a purge.

        An empty poll does not prove that any are: SQS may answer with nothing while it has
        messages, and others may be delayed or in flight. Only the queue's depth tells.
        """
        claims = self.claims
        owed, self.deleted = claims - self.deleted, claims
        if not self.sender.is_settled:
            # The depth lacks the messages that are still on their way. Look again after them.
            self.deleted -= owed
            return
        # The backlog is read first, so that a job enqueued in between does not count as missing.
        waiting = self.backlog.count()
        release()
        surplus = self.sqs.depth(self.queue_name) - waiting
        if surplus < 0:
            self.sender.put(self.queue_name, -surplus)
        else:
            self.deleted -= min(surplus, owed)

    def _store_and_delete(self) -> None:
        self.wake()
        messages, self._unstored = self._unstored, []
        try:
            for message in messages:
                if message["Body"] not in (READY, WAKE):
                    external.accept(message["MessageId"], message["Body"])
        except Error:
            self._unstored = messages
            raise
        release()
        gone = self.sqs.delete(self.queue_name, messages)
        self.deleted += sum(message["Body"] == READY for message in gone)

    def _hide_unstored(self) -> None:
        if self._unstored and time.monotonic() >= self._hide_again_at:
            self._hide_again_at = time.monotonic() + HIDE_FOR / 3
            release()
            try:
                self.sqs.keep_hidden(self.queue_name, self._unstored, HIDE_FOR)
            except BrokerError as error:
                complain(error)
