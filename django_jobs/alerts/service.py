"""The thread that sends alerts, and checks for problems that fail no job."""

import logging
import threading
import time
from collections.abc import Callable

from django.db import connections

from django_jobs.alerts import outbox
from django_jobs.alerts.channels import LEASE_FOR, Channel, Mail, Signal
from django_jobs.db import clock, connection
from django_jobs.engine.service import Service
from django_jobs.engine.untraced import untraced
from django_jobs.models import Alert
from django_jobs.monitoring import diagnosis
from django_jobs.utils.text import digest, one_line, printable

logger = logging.getLogger("django_jobs")

POLL_EVERY = 1
LOOK_EVERY = 60
# A delivery that hangs for good is passed over, but its thread cannot be ended.
MOST_THREADS = 3


class AlertService(Service):
    """Starts a thread for each delivery, so that a silent mail server holds up nothing else."""

    def __init__(self) -> None:
        super().__init__("alerter")
        self.mail = Mail()
        self.threads: dict[Channel, list[threading.Thread]] = {self.mail: [], Signal(): []}
        self._began: dict[Channel, float] = {}
        # A worker that has just started gets time to catch up.
        self._look_at = time.monotonic() + LOOK_EVERY

    def step(self) -> float:
        now = time.monotonic()
        for channel, threads in self.threads.items():
            threads[:] = [thread for thread in threads if thread.is_alive()]
            is_stuck = (
                now - self._began.get(channel, now) > LEASE_FOR and len(threads) < MOST_THREADS
            )
            if (is_stuck or not threads) and now >= channel.retry_at and channel.is_due():
                self._began[channel] = now
                threads.append(_start(channel.send))
        if now >= self._look_at:
            self._look_at = now + LOOK_EVERY
            look_for_problems()
        return POLL_EVERY


def look_for_problems() -> None:
    """Store an alert for each problem that is new, and delete old alerts."""
    found = diagnosis.to_mail()
    now = clock.now()
    outbox.track_episodes(
        {
            digest(f"{problem.kind} {problem.subject}"): Alert(
                name=one_line(problem.subject, 255),
                cause=problem.kind,
                error=printable(f"{problem.message}\n{problem.hint}", 1000),
                created_at=now,
                signalled_at=now,
            )
            for problem in found
        }
    )
    outbox.prune()


def send_last(
    service: AlertService | None = None,
    *,
    look: bool = True,
    final: bool = False,
    patience: float = 30,
) -> None:
    """Stop the service and send what is due before the process exits, within `patience` seconds.

    Repeated failures wait for the digest, which the next worker sends, with two exceptions. `final`
    says that no worker may follow. And a process that has mailed the first failure of a new kind
    also mails the rest, so that a single run reports all that it did.
    """
    service, deadline = service or AlertService(), time.monotonic() + patience
    service.stop()

    def finish(channel: Channel) -> None:
        if service.is_alive():
            service.join()
        for thread in service.threads[channel]:
            thread.join()
        if channel is service.mail:
            service.mail.skips_gap, service.mail.sends_all = (
                True,
                final or service.mail.has_sent_news,
            )
            try:
                if look:
                    look_for_problems()
            except Exception:
                logger.exception("Could not look for late work.")
        # One delivery only: other workers may go on failing jobs for as long as this one waits.
        while channel.send() and time.monotonic() < deadline:
            connection.release()
            time.sleep(0.05)

    for thread in [_start(finish, channel) for channel in service.threads]:
        thread.join(max(deadline - time.monotonic(), 0))


def warn_if_unheard() -> None:
    for problem in diagnosis.unheard():
        logger.warning("%s %s", problem.message, problem.hint)


def _start(function: Callable[..., object], *args: object) -> threading.Thread:
    @untraced()
    def run() -> None:
        connection.dedicate()
        try:
            function(*args)
        finally:
            connection.release()
            connections.close_all()

    thread = threading.Thread(target=run, name="alert", daemon=True)
    thread.start()
    return thread
