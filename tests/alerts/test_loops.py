import pytest
from django.core.mail import send_mail
from django.core.mail.backends.base import BaseEmailBackend

from django_jobs import job_failed
from django_jobs.alerts import send_now
from django_jobs.models import Alert, Job
from django_jobs.testing import run_jobs
from tests.apps.ops.jobs import explode

pytestmark = pytest.mark.django_db


class QueueingBackend(BaseEmailBackend):
    """Another library's backend, whose mail server is down."""

    def send_messages(self, messages):
        for message in messages:
            explode.enqueue(note=message.subject)
        return len(messages)


@pytest.fixture
def queueing_backend(settings):
    settings.MAILERS = {"default": {"BACKEND": f"{__name__}.QueueingBackend"}}


def run_until_quiet():
    for _ in range(5):
        run_jobs(raise_errors=False, max_follow_ups=20)
        send_now()


def test_a_job_that_fails_to_deliver_an_alert_is_not_mailed_about(queueing_backend, signalled):
    explode.enqueue()

    run_until_quiet()

    assert [job.state for job in Job.objects.all()] == ["failed", "failed"]
    assert len(signalled) == 2 and not Alert.objects.filter(sent_at=None).exists()


def test_the_sync_driver_returns_during_a_mail_outage(transactional_db, queueing_backend, settings):
    settings.DJANGO_JOBS = {"DRIVER": "sync"}

    with pytest.raises(ValueError, match="boom"):
        send_mail("Hi", "Hello", None, ["ada@example.com"])

    assert Job.objects.count() == 2


def test_a_receiver_whose_job_fails_is_not_called_for_ever(mailoutbox):
    def page(job, **kwargs):
        explode.enqueue()

    job_failed.connect(page)
    explode.enqueue()
    run_until_quiet()
    job_failed.disconnect(page)

    assert Job.objects.count() == len(mailoutbox) == 3
