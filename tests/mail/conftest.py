import pytest
from aiosmtpd.controller import Controller

from tests.support.smtp import SMTPServer

QUEUED = "django_jobs.mail.EmailBackend"


class PickyServer(SMTPServer):
    """Takes large messages, keeps their envelopes, and refuses what the test tells it to."""

    def __init__(self):
        super().__init__()
        self.envelopes = []
        # By recipient, or by "DATA" or "QUIT": the reply to give in place of 250.
        self.replies = {}

    def start(self):
        options = {"server_hostname": "localhost", "ready_timeout": 30, "data_size_limit": 0}
        self._controller = Controller(self, self.host, self.port, **options)
        self._controller.start()

    async def handle_RCPT(self, server, session, envelope, address, options):  # noqa: N802
        if address not in self.replies:
            envelope.rcpt_tos.append(address)
        return self.replies.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        if "DATA" not in self.replies:
            self.envelopes.append(envelope)
        return self.replies.get("DATA") or await super().handle_DATA(server, session, envelope)

    async def handle_QUIT(self, server, session, envelope):  # noqa: N802
        return self.replies.get("QUIT", "221 Bye")

    @property
    def queued_settings(self):
        """The settings for sending to this server, with the one change that the guide asks for."""
        direct = self.settings["MAILERS"]["default"]
        return {"MAILERS": {"default": direct | {"BACKEND": QUEUED}, "direct": direct}}


@pytest.fixture
def server(settings):
    server = PickyServer()
    server.start()
    for name, value in server.queued_settings.items():
        setattr(settings, name, value)
    yield server
    server.stop()
