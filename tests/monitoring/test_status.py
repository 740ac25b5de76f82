import pytest
from django.contrib.auth.models import User

from django_jobs import enqueue_many, monitoring
from django_jobs.db import clock
from django_jobs.models import Alert, Job, State
from django_jobs.models.states import Stage
from django_jobs.store.queues import pause
from tests.apps.ops.helpers import doomed, make, make_worker
from tests.apps.ops.jobs import greet, succeed

pytestmark = pytest.mark.django_db


def problems():
    return [(p.kind, p.subject) for p in monitoring.problems() if p.kind != "late_schedule"]


def queue(name="default"):
    return next(queue for queue in monitoring.queues() if queue.name == name)


def test_counts_are_exact_up_to_the_cap_and_say_so_beyond(monkeypatch):
    monkeypatch.setattr("django_jobs.monitoring.status.CAP", 3)
    for state in [*State.values, "done", "done", "failed", "failed", *["queued"] * 3]:
        make(state)
    texts = {state: count.text for state, count in monitoring.counts().items()}
    assert texts == dict.fromkeys(State.values, "1") | {"done": "3", "failed": "3", "queued": "3+"}

    make("done"), make("failed")
    assert (monitoring.counts()["done"].text, str(queue().depth)) == ("3+", "3+")
    assert monitoring.count(Job.objects.all()).text == "3+"


def test_dead_workers_come_first(settings):
    settings.ADMINS = []
    make_worker(silent_for=25)
    make(age=400)
    assert problems() == [("no_worker", ""), ("long_wait", "default"), ("nobody_to_alert", "")]


def test_a_queue_is_unserved_only_if_jobs_wait_and_it_is_not_paused():
    make_worker(queues="default")
    make_worker(queues="mail", silent_for=25)
    make(), make(queue="mail"), make(queue="paused", age=400), make("scheduled", "later")
    pause("paused")
    assert problems() == [("unserved_queue", "mail"), ("paused_queue", "paused")]
    assert queue("paused").paused and queue("later").depth == 0


def test_an_alert_that_cannot_be_mailed_is_a_problem():
    make_worker()
    doomed().enqueue().delete()
    assert problems() == []
    Alert.objects.update(created_at=clock.after(-600))
    assert problems() == [("alerts_unsent", "")]


@pytest.mark.parametrize("use_tz", [True, False])
def test_the_oldest_wait_is_found_behind_urgent_and_retried_jobs(settings, use_tz):
    settings.USE_TZ, settings.TIME_ZONE = use_tz, "Asia/Tokyo"
    make(), make(age=500)
    enqueue_many([succeed.using(priority=5).prepare()] * 300)
    assert queue().depth == 302 and 500 <= queue().oldest_wait < 530


def test_time_behind_a_limit_is_no_long_wait_while_a_worker_has_room():
    worker = make_worker()
    make(age=500, stage=Stage.ADMITTED)
    assert queue().oldest_wait == 0
    make("running", worker=worker)
    assert queue().oldest_wait >= 500
    assert (queue().running, monitoring.workers()[0].running) == (1, 1)


def test_a_failure_group_has_its_first_and_last_time():
    first, last = make("failed", age=60, last_error="No 1."), make("failed", last_error="No 2.")
    (group,) = monitoring.failures()
    assert abs((group.first_at - first.finished_at).total_seconds()) < 0.001
    assert abs((group.last_at - last.finished_at).total_seconds()) < 0.001
    assert (group.count, group.last_id, group.last_error) == (2, last.pk, "No 2.")


@pytest.mark.urls("tests.monitoring.urls")
def test_a_record_is_linked_in_whichever_site_has_it():
    user = User.objects.create(username="ada")
    record = monitoring.record_of(greet.enqueue(user=user))
    assert monitoring.admin_url(record.label, record.pk) == f"/office/auth/user/{user.pk}/change/"
    assert monitoring.admin_url("auth.Group", 1) == ""
    assert monitoring.record_of(make()) is None
