from django.core.mail.backends.base import BaseEmailBackend

from outbox.models import Mail


class OutboxBackend(BaseEmailBackend):
    """Keeps mail in a table, to be read in the browser. Nothing leaves the machine."""

    def send_messages(self, email_messages):
        for message in email_messages:
            Mail.objects.create(
                to=", ".join(message.recipients()), subject=message.subject, body=message.body
            )
        return len(email_messages)
