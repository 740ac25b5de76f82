import re
import shlex
from dataclasses import replace
from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.db.models import F

from django_jobs import enqueue_many, job_failed
from django_jobs.alerts import AlertService, channels, leases, outbox, send_last, send_now
from django_jobs.db import clock
from django_jobs.models import Alert, Job, Lease
from django_jobs.testing import run_jobs
from tests.apps.ops.helpers import doomed, jobs
from tests.apps.ops.jobs import explode, give_up, greet, succeed

pytestmark = pytest.mark.django_db


def fail(cause="Down", count=1):
    """Store failed jobs, and leave their alerts unsent."""
    enqueue_many([doomed(cause)] * count)


def let_pass(seconds):
    for lease in Lease.objects.all():
        Lease.objects.filter(pk=lease.pk).update(until=lease.until - timedelta(seconds=seconds))


def send():
    channels.Mail().send()


def test_a_mail_gives_job_record_attempts_error_traceback_and_links(settings, mailoutbox):
    settings.DJANGO_JOBS = {"SITE_URL": "https://shop.example/", "ALERT_EMAILS": "a@x.nl, b@x.nl"}
    user = User.objects.create(username="ada-lovelace")
    row = greet.enqueue(user, password="hunter22")
    run_jobs(raise_errors=False)

    (mail,) = mailoutbox
    error = "ConnectionError: The greeter is down."
    assert mail.to == ["a@x.nl", "b@x.nl"]
    assert mail.subject == f"[Django] Job failed: {row.name}: {error}"
    for line in (
        f"Job:      {row.name} #{row.pk}",
        f"Record:   auth.User {user.pk} https://shop.example/admin/auth/user/{user.pk}/change/",
        "Attempts: 2",
        f"Error:    {error}",
        f"Admin:    https://shop.example/admin/django_jobs/job/{row.pk}/change/",
        '        raise ConnectionError("The greeter is down.")',
    ):
        assert line in mail.body.splitlines()
    assert "hunter22" not in mail.body and "lovelace" not in mail.body


def test_run_jobs_mails_and_signals_before_it_raises(mailoutbox, signalled):
    row = explode.enqueue(note="private")
    with pytest.raises(ValueError, match="boom"):
        run_jobs()
    assert len(mailoutbox) == 1 and "private" not in mailoutbox[0].body
    assert [(job.pk, job.state) for job in signalled] == [(row.pk, "failed")]


def test_the_sync_driver_mails_too(settings, mailoutbox, transactional_db):
    settings.DJANGO_JOBS = {"DRIVER": "sync"}
    with pytest.raises(ValueError, match="boom"):
        explode.enqueue()
    assert len(mailoutbox) == 1


def test_repeats_wait_for_the_digest_and_news_does_not(mailoutbox):
    fail()
    send()
    fail(count=30)
    let_pass(290)
    send()
    assert len(mailoutbox) == 1

    let_pass(11)
    send()
    assert mailoutbox[1].subject == f"[Django] 30 jobs failed: {succeed.name}: Down!"

    fail(count=2)
    fail("Other")
    let_pass(channels.MAIL_GAP)
    send()
    assert "3 jobs failed" in mailoutbox[2].subject
    assert mailoutbox[2].body.index("Other!") < mailoutbox[2].body.index("Down!")
    assert not Alert.objects.filter(sent_at=None).exists()


def test_a_mail_gives_the_command_that_retries_its_group(mailoutbox):
    fail("It's $down", count=3)
    fail("Other")
    replace(succeed.prepare(), refusal=("It's $down", "Another message")).enqueue()
    send()
    command = re.search(r"Retry: +manage.py jobs (.*)", mailoutbox[0].body)[1]
    assert jobs(*shlex.split(command)) == "Retried 3 jobs.\n"


def test_a_leaving_worker_mails_once_while_others_go_on_failing(transactional_db, monkeypatch):
    sent = []
    monkeypatch.setattr(channels, "_send", lambda message: (sent.append(message), fail()))
    fail()
    send_last(look=False, final=True, patience=10)
    assert len(sent) == 1


def test_a_worker_that_will_be_replaced_leaves_the_digest(transactional_db, mailoutbox):
    for _ in range(3):
        fail()
        send_last(look=False)
    assert len(mailoutbox) == 1


def test_runs_from_cron_send_the_usual_digests(transactional_db, mailoutbox):
    for _minute in range(11):
        service = AlertService()
        service.mail.send()
        fail()
        send_last(service, look=False)
        let_pass(61)
    assert [mail.subject.split()[1] for mail in mailoutbox] == ["Job", "4", "5"]


def test_a_last_look_that_raises_loses_no_mail(transactional_db, monkeypatch, mailoutbox):
    monkeypatch.setattr("django_jobs.monitoring.diagnosis.with_problems", lambda: 1 / 0)
    fail()
    send_last()
    assert "Down!" in mailoutbox[0].subject


def test_many_kinds_make_one_mail_of_bounded_size(mailoutbox):
    Alert.objects.bulk_create(
        Alert(job_id=n, name="sync", cause=f"Cause {n}", created_at=clock.now())
        for n in range(1200)
    )
    send()
    (mail,) = mailoutbox
    assert "1,200 jobs failed" in mail.subject
    assert "1,000  of 1,000 other kinds" in mail.body and len(mail.body) < 30_000


def test_a_lease_excludes_others_until_its_holder_is_given_up(mailoutbox):
    fail()
    with leases.exclusive("mail", channels.LEASE_FOR) as is_mine:
        send()
        assert is_mine and not mailoutbox
        let_pass(channels.LEASE_FOR)
        send()
    assert len(mailoutbox) == 1


def test_a_deleted_or_garbled_job_is_still_reported(mailoutbox, signalled):
    fail("Deleted")
    Job.objects.all().delete()
    fail("Garbled")
    Job.objects.update(payload="{{")
    send_now()
    assert "Deleted!" in mailoutbox[0].body and "Garbled!" in mailoutbox[0].body
    assert [job.last_error for job in signalled] == ["Deleted!", "Garbled!"]


def test_a_receiver_that_raises_stops_nothing(mailoutbox, signalled):
    def broken(**kwargs):
        raise RuntimeError("The pager is down.")

    job_failed.connect(broken)
    fail(count=2)
    send_now()
    send_now()
    job_failed.disconnect(broken)
    assert len(signalled) == 2 and len(mailoutbox) == 1


def test_with_nobody_to_mail_alerts_do_not_pile_up(settings, mailoutbox, signalled):
    settings.ADMINS = []
    fail()
    send_now()
    assert not mailoutbox and len(signalled) == 1
    assert not Alert.objects.filter(sent_at=None).exists()


def test_only_alerts_that_were_delivered_long_ago_are_pruned():
    fail("Old")
    send_now()
    Alert.objects.update(sent_at=F("sent_at") - timedelta(hours=2))
    let_pass(3 * 3600)
    fail("Unsent")
    outbox.prune()
    assert [alert.cause for alert in Alert.objects.all()] == ["Unsent"]
    assert not Lease.objects.exists()


@pytest.mark.once
@pytest.mark.parametrize(
    "text",
    [
        "one\r\nBcc: eve@example.com\n\ntwo",
        "=?utf-8?q?x=0ABcc:_eve@example.com?=",
        "\x1b[2J <b>é\u2028\x85\x00\ud800</b> " + "雪" * 3000,
    ],
    ids=["newlines", "encoded", "escapes"],
)
def test_an_error_stays_text_in_a_real_mail(real_mail, text):
    give_up.enqueue(text)
    run_jobs(raise_errors=False)
    (mail,) = real_mail
    assert mail["Bcc"] is None and mail["Subject"].isprintable()
    assert mail.get_content_type() == "text/plain" and "\x1b" not in mail.get_content()


@pytest.mark.once
def test_a_silent_server_is_given_up_on(real_mail, smtp_server, silent_server, monkeypatch, caplog):
    monkeypatch.setattr(channels, "SMTP_TIMEOUT", 0.1)
    fail()
    send()
    assert "timed out" in caplog.text

    monkeypatch.undo()
    silent_server.close()
    smtp_server.start()
    send()
    assert len(real_mail) == 1
