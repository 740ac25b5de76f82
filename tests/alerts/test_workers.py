import re

import pytest
from django.db import connection

from django_jobs import enqueue_many
from django_jobs.models import Alert, Job, Lease, Worker
from tests.apps.ops.jobs import crash, explode, succeed
from tests.support import manage, wait_for


def accounted_for(mails):
    counts = [re.search(r"([\d,]+) jobs failed", mail["Subject"]) for mail in mails]
    return sum(int(found[1].replace(",", "")) if found else 1 for found in counts)


def test_a_thousand_failures_on_three_workers_make_two_mails(worker, smtp_server, tmp_path):
    log = tmp_path / "signals"
    options = {"settings": smtp_server.settings, "env": {"SIGNAL_LOG": log}}
    for _ in range(3):
        worker("--processes=1", "--no-scheduler", **options)
    wait_for(lambda: Worker.objects.count() == 3)
    explode.enqueue()
    wait_for(lambda: Lease.objects.filter(key="gap").exists())
    enqueue_many([explode.prepare()] * 999)
    wait_for(lambda: Alert.objects.exclude(signalled_at=None).count() == 1000, timeout=90)
    assert len(smtp_server.messages) == 1

    Lease.objects.filter(key="digest").delete()
    wait_for(lambda: not Alert.objects.filter(sent_at=None).exists())
    assert len(smtp_server.messages) == 2 and accounted_for(smtp_server.messages) == 1000
    assert sorted(map(int, log.read_text().split())) == sorted(job.pk for job in Job.objects.all())


def test_jobs_and_signals_go_on_while_mail_is_silent_or_down(worker, smtp_server, silent_server):
    process = worker("--processes=1", "--no-scheduler", settings=smtp_server.settings)
    crash.enqueue()
    with silent_server.accept()[0]:
        row = succeed.enqueue()
        explode.enqueue()
        wait_for(Job.objects.filter(pk=row.pk, state="done").exists)
        wait_for(lambda: Alert.objects.exclude(signalled_at=None).count() == 2)
        if connection.vendor == "postgresql":
            with connection.cursor() as cursor:
                cursor.execute(
                    "SELECT query FROM pg_stat_activity WHERE datname = current_database()"
                    " AND state = 'idle in transaction' AND query LIKE '%alert%'"
                )
                assert cursor.fetchall() == []
        silent_server.close()
    process.wait_for_output("ConnectionRefusedError")

    smtp_server.start()
    (mail,) = wait_for(lambda: smtp_server.messages)
    assert "2 jobs failed" in mail["Subject"] and "code 3" in mail.get_content()


def test_a_burst_sends_what_an_earlier_one_could_not(transactional_db, smtp_server):
    burst = ("runworker", "--burst", "--processes=1")
    enqueue_many([explode.prepare()] * 3)
    smtp_server.stop()
    assert "will be tried again" in manage(*burst, settings=smtp_server.settings).stderr

    smtp_server.start()
    explode.enqueue()
    manage(*burst, settings=smtp_server.settings)
    assert accounted_for(smtp_server.messages) == 4


@pytest.mark.once
def test_a_repeat_waits_for_the_digest_after_a_burst_but_not_after_a_signal(worker, smtp_server):
    for _ in range(2):
        explode.enqueue()
        manage("runworker", "--burst", "--processes=1", settings=smtp_server.settings)
        assert len(smtp_server.messages) == 1

    process = worker("--processes=1", "--no-scheduler", settings=smtp_server.settings)
    explode.enqueue()
    wait_for(lambda: Alert.objects.exclude(signalled_at=None).count() == 3)
    assert len(smtp_server.messages) == 1
    assert process.stop() == 0 and accounted_for(smtp_server.messages) == 3


@pytest.mark.once
def test_a_worker_says_when_nobody_would_be_alerted(transactional_db):
    done = manage("jobs", "worker", "--burst", "--processes=1", "-v0", settings={"ADMINS": []})
    assert "Nobody is mailed when a job fails" in done.stderr
