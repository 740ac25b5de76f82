"""The backend that the project's code talks to. It stores each message with a job to send it."""

import logging
from collections.abc import Sequence
from email.utils import parseaddr
from functools import partial
from typing import Any

from django.conf import settings
from django.core.mail import EmailMessage
from django.core.mail.backends.base import BaseEmailBackend
from django.db import Error

from django_jobs.db.connection import write_transaction
from django_jobs.engine.async_callers import off_the_event_loop
from django_jobs.mail import messages, storage
from django_jobs.mail.delivery import Route, send

logger = logging.getLogger("django_jobs")

# How many of a message's recipients its job shows.
SHOWN_RECIPIENTS = 20


class EmailBackend(BaseEmailBackend):
    """Its options, such as `host`, are for the backend that really sends."""

    def __init__(
        self, fail_silently: bool = False, *, alias: str | None = None, **options: Any
    ) -> None:
        super().__init__()
        self.alias, self.fail_silently = alias, fail_silently
        self.route = Route.of(alias, options)

    def direct_backend(self) -> BaseEmailBackend:
        """The backend that really sends, for mail that must not wait in the queue."""
        return self.route.backend(fail_silently=self.fail_silently)

    def send_messages(self, email_messages: Sequence[EmailMessage]) -> int:
        """Returns how many were enqueued or, if they are for the site's admins, sent."""
        direct: list[EmailMessage] = []
        queued: list[EmailMessage] = []
        for message in email_messages or ():
            if message.recipients():
                (direct if _is_for_admins(message) else queued).append(message)
        count = self.direct_backend().send_messages(direct) if direct else 0
        if queued:
            self.route.check()
            try:
                off_the_event_loop(partial(self._enqueue, queued))
            except Error as error:
                if not self.fail_silently:
                    raise
                logger.warning("Mail could not be enqueued: %s", type(error).__name__)
            else:
                count += len(queued)
        return count

    def _enqueue(self, queued: list[EmailMessage]) -> None:
        with write_transaction():
            for message in queued:
                data = messages.dumps(message, self.route.as_stored())
                recipients = [str(address) for address in message.recipients()]
                job = send.enqueue(recipients[:SHOWN_RECIPIENTS], str(message.subject)[:255])
                storage.save(job.pk, data)


def _is_for_admins(message: EmailMessage) -> bool:
    """Whether `mail_admins()` made it. It may report that the database or the worker is down."""
    admins = [admin[-1] if isinstance(admin, list | tuple) else admin for admin in settings.ADMINS]
    return (
        message.from_email == settings.SERVER_EMAIL
        and str(message.subject).startswith(str(settings.EMAIL_SUBJECT_PREFIX))
        and _addresses(message.recipients()) == _addresses(admins)
    )


def _addresses(mailboxes: Sequence[Any]) -> set[str]:
    return {parseaddr(str(mailbox))[1] for mailbox in mailboxes}
