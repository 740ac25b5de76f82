import asyncio
import logging
import smtplib
import traceback

import pytest
from django.contrib.auth.forms import PasswordResetForm
from django.contrib.auth.models import User
from django.core import mail
from django.core.exceptions import ImproperlyConfigured
from django.db import OperationalError, connection, transaction

from django_jobs.models import Job
from django_jobs.models.mail import MailChunk
from django_jobs.testing import run_jobs
from tests.support import manage

pytestmark = pytest.mark.django_db

BODY = "Your link is hunter22"


def send(*recipients):
    assert mail.send_mail("Hi", BODY, None, recipients or ["ada@example.com"]) == 1
    return Job.objects.latest("pk")


def after_a_run(row, **options):
    run_jobs(raise_errors=False, **options)
    row.refresh_from_db()
    return row


def received_by(address, server):
    return sum(address in envelope.rcpt_tos for envelope in server.envelopes)


def test_a_worker_sends_what_was_committed_and_keeps_no_body(transactional_db, server):
    with transaction.atomic():
        send("rolled-back@example.com")
        transaction.set_rollback(True)
    row = send()
    assert not server.messages

    done = manage("runworker", "--burst", "--processes=1", "-v2", settings=server.queued_settings)

    assert [message["To"] for message in server.messages] == ["ada@example.com"]
    assert not MailChunk.objects.exists()
    assert "hunter22" not in str(Job.objects.values().get(pk=row.pk)) + done.stdout + done.stderr


@pytest.mark.once
def test_a_password_reset_is_queued(server, settings, tmp_path):
    (tmp_path / "reset.txt").write_text("Use {{ token }}")
    settings.TEMPLATES = [settings.TEMPLATES[0] | {"DIRS": [tmp_path]}]
    User.objects.create_user("ada", "ada@example.com", "secret")
    form = PasswordResetForm({"email": "ada@example.com"})
    assert form.is_valid()

    form.save(domain_override="shop.example", email_template_name="reset.txt")

    assert not server.messages and run_jobs() == 1
    assert server.messages[0].get_content().startswith("Use ")


@pytest.mark.once
@pytest.mark.parametrize("step", ["ada@example.com", "DATA"])
def test_a_permanent_refusal_fails_at_once_and_can_be_retried_by_hand(server, step):
    server.replies[step] = "550 5.1.1 No such user"

    row = after_a_run(send(), scheduled=True)
    assert (row.state, row.attempts) == ("failed", 1) and "550 5.1.1 No such" in row.last_error

    server.replies = {}
    row.retry()
    assert after_a_run(row).state == "done" and received_by("ada@example.com", server) == 1


@pytest.mark.once
@pytest.mark.parametrize("step", ["ada@example.com", "DATA"])
def test_a_temporary_refusal_is_retried(server, step):
    server.replies[step] = "451 Greylisted"
    row = after_a_run(send())
    assert row.state == "scheduled" and "Greylisted" in row.last_error

    server.replies = {}
    assert after_a_run(row, scheduled=True).state == "done" and len(server.messages) == 1


def test_only_the_recipients_that_were_refused_are_tried_again(server):
    server.replies = {"later@example.com": "452 Full", "gone@example.com": "550 Unknown"}
    row = after_a_run(send("ada@example.com", "later@example.com", "gone@example.com"))

    del server.replies["later@example.com"]
    after_a_run(row, scheduled=True)

    assert [each.rcpt_tos for each in server.envelopes[:2]] == [
        ["ada@example.com"],
        ["later@example.com"],
    ]
    first, second = server.messages[:2]
    assert (first["Message-ID"], first["To"]) == (second["Message-ID"], second["To"])
    assert row.state == "failed" and row.last_error.endswith("gone@example.com: 550 Unknown")


@pytest.mark.once
def test_a_server_that_is_down_is_tried_again(server):
    server.stop()
    row = after_a_run(send())
    server.start()

    assert after_a_run(row, scheduled=True).attempts == 2 and len(server.messages) == 1


@pytest.mark.once
def test_a_mail_that_was_accepted_is_never_sent_again(server):
    server.replies["QUIT"] = "421 Closing"
    row = after_a_run(send())
    assert row.state == "done"

    # As if its worker had died before recording that.
    Job.objects.update(state="queued", finished_at=None)
    assert run_jobs() == 1 and len(server.messages) == 1


@pytest.mark.once
def test_a_failure_shows_the_body_nowhere(server, admin_client, caplog):
    caplog.set_level(logging.DEBUG, "django_jobs")
    server.replies["DATA"] = "451 Later"
    row = send()

    with pytest.raises(smtplib.SMTPDataError) as raised:
        run_jobs()

    frames = traceback.walk_tb(raised.value.__traceback__)
    variables = str([frame.f_locals for frame, _ in frames if frame.f_code.co_filename != __file__])
    page = admin_client.get(f"/admin/django_jobs/job/{row.pk}/change/").text
    assert "ada@example.com" in page and "hunter22" not in page + caplog.text + variables


def test_a_message_is_deleted_with_its_job(server):
    send().delete()

    assert not MailChunk.objects.exists()


@pytest.mark.once
def test_alerts_and_mail_for_admins_skip_the_queue(server):
    mail.mail_admins("The database is down", "Help")
    assert len(server.messages) == 1 and not Job.objects.exists()

    server.replies["ada@example.com"] = "550 Unknown"
    after_a_run(send())
    assert "Job failed" in server.messages[1]["Subject"] and Job.objects.count() == 1


@pytest.mark.once
def test_an_async_view_can_send(transactional_db, server):
    async def view():
        return mail.send_mail("Hi", BODY, None, ["ada@example.com"])

    assert asyncio.run(view()) == 1 and run_jobs() == 1


@pytest.mark.once
@pytest.mark.filterwarnings("ignore:.*fail_silently")
def test_fail_silently_covers_the_database(server):
    def refuse(execute, sql, *rest):
        if sql.startswith("INSERT"):
            raise OperationalError("The database is away.")
        return execute(sql, *rest)

    with connection.execute_wrapper(refuse):
        assert mail.send_mail("Hi", BODY, None, ["ada@example.com"], fail_silently=True) == 0
        with pytest.raises(OperationalError):
            mail.send_mail("Hi", BODY, None, ["ada@example.com"])


@pytest.mark.once
@pytest.mark.filterwarnings("ignore:.*get_connection")
def test_a_connection_keeps_its_own_options(server, smtp_server):
    other = mail.get_connection(port=smtp_server.port)

    other.send_messages([mail.EmailMessage("Hi", BODY, to=["ada@example.com"])])
    run_jobs()

    assert len(smtp_server.messages) == 1 and not server.messages


@pytest.mark.once
def test_the_sending_backend_may_be_another_of_the_mailers(server, settings):
    queued = {"BACKEND": "django_jobs.mail.EmailBackend"}
    settings.MAILERS = settings.MAILERS | {"default": queued}
    settings.DJANGO_JOBS = {"EMAIL_BACKEND": "direct"}

    assert after_a_run(send()).state == "done" and len(server.messages) == 1


@pytest.mark.once
def test_the_queue_cannot_send_through_itself(server, settings):
    settings.DJANGO_JOBS = {"EMAIL_BACKEND": "django_jobs.mail.EmailBackend"}

    with pytest.raises(ImproperlyConfigured, match="really sends"):
        send()
