"""The two channels that deliver alerts: mail, and the `job_failed` signal.

One worker at a time delivers on a channel, under that channel's lease. It marks an alert only after
the delivery, so each is delivered at least once. Further leases throttle the mail.
"""

import logging
import threading
import time
from contextlib import suppress
from typing import Any

from django.core import mail
from django.db import Error
from django.dispatch import receiver

from django_jobs import logs
from django_jobs.alerts import email, leases, loop_guard, outbox
from django_jobs.api import conf
from django_jobs.db.connection import chunks, release
from django_jobs.models import Alert, Job
from django_jobs.signals import job_failed, ran_inline
from django_jobs.store.rows import ids_of
from django_jobs.utils.text import digest, one_line

logger = logging.getLogger("django_jobs")

# How long a worker may take to deliver before another one steps in.
LEASE_FOR = 60
SMTP_TIMEOUT = 15
# Keeps a storm in which every failure is of a new kind to a few mails.
MAIL_GAP = 2
DIGEST_EVERY = 300
# A kind of failure is news again when it was last mailed this long ago.
NEWS_AFTER = 3600


class Channel:
    """A way to deliver alerts, which backs off while it fails."""

    name: str
    retry_at = _backoff = 0.0

    def is_due(self) -> bool:
        raise NotImplementedError

    def deliver(self) -> None:
        raise NotImplementedError

    def send(self) -> bool:
        """Deliver what is due, and log any error. True means that another worker has the lease."""
        try:
            if not self.is_due():
                return False
            with leases.exclusive(self.name, LEASE_FOR) as is_mine:
                if is_mine and self.is_due():
                    self.deliver()
        except Exception as error:
            self._backoff = min(self._backoff * 2 + 1, 30)
            self.retry_at = time.monotonic() + self._backoff
            logger.warning(
                "An alert's %s could not be sent, and will be tried again. %s",
                self.name,
                one_line(f"{type(error).__name__}: {error}", 300),
                exc_info=not isinstance(error, OSError | Error),
            )
            return False
        self._backoff = 0
        return not is_mine


class Mail(Channel):
    """Each mail covers all alerts that wait. A new kind sends one at once, and repeats a digest."""

    name = "mail"
    # Whether this process has mailed a kind of failure that was new.
    has_sent_news = False
    # A process that is about to exit cannot wait for MAIL_GAP, and perhaps not for the digest.
    skips_gap = sends_all = False

    def is_due(self) -> bool:
        waiting = Alert.objects.filter(sent_at=None)
        if not waiting.exists():
            return False
        if self.sends_all:
            return True
        active = leases.active()
        if "gap" in active and not self.skips_gap:
            return False
        kinds = waiting.values_list("name", "cause").distinct()
        return "digest" not in active or any(_key(*kind) not in active for kind in kinds)

    def deliver(self) -> None:
        outbox.mark(loop_guard.unmailable(), "sent_at")
        if not (groups := email.gather()):
            return
        active = leases.active()
        news = [group for group in groups if _key(group.name, group.cause) not in active]
        repeats = [group for group in groups if _key(group.name, group.cause) in active]
        if recipients := conf.get().alert_emails:
            message = email.write(news + repeats, recipients)
            release()
            with loop_guard.mailing():
                _send(message)
        for group in groups:
            outbox.mark(group.ids, "sent_at")
        leases.renew((_key(g.name, g.cause) for g in groups if g.is_failure), NEWS_AFTER)
        leases.renew(["digest"], DIGEST_EVERY)
        leases.renew(["gap"], MAIL_GAP)
        self.has_sent_news |= any(group.is_failure for group in news)


class Signal(Channel):
    """Sends `job_failed` for each failed job, with no digest."""

    name = "signal"

    def is_due(self) -> bool:
        return Alert.objects.filter(signalled_at=None).exists()

    def deliver(self) -> None:
        deadline = time.monotonic() + LEASE_FOR / 2
        for ids in chunks(ids_of(Alert.objects.filter(signalled_at=None))):
            if not job_failed.has_listeners(Job):
                outbox.mark(ids, "signalled_at")
                continue
            for alert in Alert.objects.filter(pk__in=ids).order_by("pk"):
                if time.monotonic() > deadline:
                    return
                if alert.job_id is not None and loop_guard.may_signal(job := _failed_job(alert)):
                    release()
                    with loop_guard.signalling(job):
                        _call_receivers(job)
                outbox.mark([alert.pk], "signalled_at")


@receiver(ran_inline)
def send_now(**signal: object) -> None:
    """Send all alerts from the caller's thread, where no worker will come to send a digest."""
    mailer = Mail()
    mailer.sends_all = True
    mailer.send()
    Signal().send()


def _key(name: str, cause: str) -> str:
    """The lease that is active while this kind of failure is no news."""
    return f"kind:{digest(f'{name} {cause}')}"


def _send(message: mail.EmailMessage) -> None:
    backend: Any = mail.mailers.default
    # Our own backend would queue the alert behind the very trouble that it reports.
    if hasattr(backend, "direct_backend"):
        backend = backend.direct_backend()
    # Django would wait for ever on a server that accepts and never answers.
    if getattr(backend, "timeout", 0) is None:
        backend.timeout = SMTP_TIMEOUT
    backend.send_messages([message])


def _call_receivers(job: Job) -> None:
    def is_elsewhere(record: logging.LogRecord) -> bool:
        return record.thread != thread

    # Django's log would mail ADMINS once for each failure while a pager is down.
    thread, djangos_log = threading.get_ident(), logging.getLogger("django.dispatch")
    djangos_log.addFilter(is_elsewhere)
    try:
        answers = job_failed.send_robust(Job, job=job)
    finally:
        djangos_log.removeFilter(is_elsewhere)
    for _receiver, answer in answers:
        if isinstance(answer, Exception):
            logger.error(
                "A receiver of job_failed raised for job %s.",
                job.pk,
                exc_info=job.redactor.exception(answer),
                extra=logs.about(job.pk, job.name, job.queue_name, job.attempts),
            )


def _failed_job(alert: Alert) -> Job:
    """The job, or what is known of it if someone has deleted it since."""
    with suppress(Job.DoesNotExist):
        return Job.objects.get(pk=alert.job_id or 0)
    known = {"name": alert.name, "cause": alert.cause, "attempts": alert.attempts}
    return Job(id=alert.job_id, state="failed", last_error=alert.error, **known)
