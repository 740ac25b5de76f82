import pytest
from django.core import checks, mail

from django_jobs.alerts import send_now
from django_jobs.models import Job
from django_jobs.testing import run_jobs
from tests.apps.ops.jobs import explode
from tests.mail.conftest import QUEUED

pytestmark = [pytest.mark.django_db, pytest.mark.once]

CONSOLE = "django.core.mail.backends.console.EmailBackend"


def hints():
    return [e.hint for e in checks.run_checks(tags=["django_jobs"]) if e.id == "django_jobs.E005"]


def test_the_console_may_stand_in_for_smtp(server, settings, capsys):
    settings.DJANGO_JOBS = {"EMAIL_BACKEND": CONSOLE}
    mail.send_mail("Hello", "Body", None, ["ada@example.com"])
    run_jobs()
    assert "Subject: Hello" in capsys.readouterr().out and not server.messages
    assert hints() == []


@pytest.mark.parametrize(
    ("path", "hint"),
    [
        ("smtp", 'Did you mean "django.core.mail.backends.smtp.EmailBackend"'),
        (CONSOLE.replace("console", "consol"), f'Did you mean "{CONSOLE}"'),
        (CONSOLE.removesuffix(".EmailBackend"), f'Did you mean "{CONSOLE}"'),
        (QUEUED, "not the one that queues"),
    ],
)
def test_a_backend_that_cannot_send_is_a_check_error(settings, path, hint):
    settings.DJANGO_JOBS = {"EMAIL_BACKEND": path}
    [found] = hints()
    assert hint in found


@pytest.mark.filterwarnings("ignore::django.utils.deprecation.RemovedInDjango2028Warning")
@pytest.mark.parametrize("backend", [QUEUED, "django.core.mail.backends.smtp.EmailBackend"])
def test_mail_and_alerts_go_out_on_djangos_deprecated_settings(server, settings, backend):
    del settings.MAILERS
    settings.EMAIL_BACKEND, settings.ADMINS = backend, [("Ops", "ops@example.com")]
    settings.EMAIL_HOST, settings.EMAIL_PORT = server.host, server.port
    assert hints() == []

    mail.send_mail("Hello", "Body", None, ["ada@example.com"])
    explode.enqueue()
    assert len(server.envelopes) == (backend != QUEUED)
    run_jobs(raise_errors=False)
    send_now()

    assert {e.rcpt_tos[0] for e in server.envelopes} == {"ada@example.com", "ops@example.com"}


def test_an_unknown_option_is_a_check_error_and_is_not_retried(server, settings):
    mailer = settings.MAILERS["default"]
    settings.MAILERS = {"default": mailer | {"OPTIONS": mailer["OPTIONS"] | {"use_tsl": True}}}
    [found] = hints()
    mail.send_mail("Hello", "Body", None, ["ada@example.com"])
    run_jobs(raise_errors=False)
    row = Job.objects.get()
    assert "use_tsl" in found and "use_tsl" in row.last_error and row.state == "failed"
