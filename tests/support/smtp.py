from email import message_from_bytes, policy

from aiosmtpd.controller import Controller

from tests.support.mail import mail_settings
from tests.support.processes import free_port


class SMTPServer:
    """A real mail server that keeps what it receives in `messages`, also across a `stop()`."""

    host = "127.0.0.1"

    def __init__(self):
        self.port = free_port()
        self.settings = mail_settings("smtp", host=self.host, port=self.port)
        self.messages = []
        self._controller = None

    def start(self):
        self._controller = Controller(
            self, self.host, self.port, server_hostname="localhost", ready_timeout=30
        )
        self._controller.start()

    def stop(self):
        if self._controller:
            self._controller.stop()
            self._controller = None

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        self.messages.append(message_from_bytes(envelope.content, policy=policy.default))
        return "250 OK"
