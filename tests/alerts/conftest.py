import socket

import pytest

from django_jobs import job_failed
from tests.support import mail_settings


@pytest.fixture
def signalled():
    jobs = []

    def note(job, **kwargs):
        jobs.append(job)

    job_failed.connect(note)
    yield jobs
    job_failed.disconnect(note)


@pytest.fixture
def silent_server(smtp_server):
    """Takes the mail server's place, and accepts connections without ever answering."""
    smtp_server.stop()
    with socket.create_server((smtp_server.host, smtp_server.port)) as server:
        server.settimeout(30)
        yield server


@pytest.fixture
def real_mail(settings, smtp_server):
    for name, value in mail_settings("smtp", host=smtp_server.host, port=smtp_server.port).items():
        setattr(settings, name, value)
    return smtp_server.messages
