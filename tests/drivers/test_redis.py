import threading
import time

import pytest
from django.core.cache import cache

from django_jobs import drivers, enqueue_many
from django_jobs.drivers.base import POLL
from django_jobs.drivers.redis import SWEEP
from django_jobs.models import Job
from tests.apps.drivers import jobs
from tests.apps.drivers.models import Parcel
from tests.drivers.helpers import SMALL, all_done, marks, reaches
from tests.support import wait_for

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def listen(redis):
    started = []

    def start(*queue_names):
        rung = threading.Event()
        listener = drivers.get("redis").listener(queue_names, rung.set)
        started.append(listener)
        listener.start()
        wait_for(lambda: listener.patience == SWEEP and rung.is_set())
        rung.clear()
        return listener, rung

    yield start
    for listener in started:
        listener.stop()


def test_an_idle_worker_leaves_the_job_table_alone_until_it_is_rung(redis, worker):
    process = worker(*SMALL, settings={"INSTALLED_APPS": ["tests.drivers.spy"]})
    reaches(jobs.mark.enqueue("first"), "done")

    def is_quiet_for_five_seconds():
        before = process.output.count("job table")
        time.sleep(1)
        if process.output.count("job table") == before:
            time.sleep(4)
        return process.output.count("job table") == before

    wait_for(is_quiet_for_five_seconds)
    reaches(jobs.mark.enqueue("second"), "done", timeout=SWEEP / 2)


@pytest.mark.once
def test_a_busy_worker_finds_an_urgent_job_whose_notification_is_lost(redis, worker, monkeypatch):
    enqueue_many(jobs.nap.prepare(0.02) for _ in range(3000))
    worker(*SMALL, "--queue", "urgent,default")
    wait_for(lambda: Job.objects.filter(state="done").count() > 50, 90)
    monkeypatch.setattr(drivers.get("redis"), "notify", lambda *args: None)
    reaches(jobs.mark.using(queue_name="urgent").enqueue("now"), "done", timeout=SWEEP / 2)


@pytest.mark.once
def test_jobs_run_once_while_redis_is_flushed_silent_down_and_back(redis, worker, monkeypatch):
    process = worker(*SMALL, settings={"INSTALLED_APPS": ["tests.drivers.spy"], "REDIS_SWEEP": 2})
    reaches(jobs.mark.enqueue("before"), "done")

    def cut_off_the_sender():
        monkeypatch.setattr(drivers.get("redis"), "notify", lambda *args: None)

    for mishap in (cache.clear, redis.freeze, redis.crash, redis.start, cut_off_the_sender):
        mishap()
        Parcel.objects.create(label=mishap.__name__)
        all_done()

    assert marks() == ["before", "clear", "freeze", "crash", "start", "cut_off_the_sender"]
    assert 'Redis at CACHES["default"] fails' in process.output
    assert process.stop() == 0


@pytest.mark.once
def test_only_the_first_caller_waits_for_a_silent_redis(redis, monkeypatch):
    driver, waits = drivers.get("redis"), []
    wait = driver.sender._changed.wait_for
    monkeypatch.setattr(
        driver.sender._changed, "wait_for", lambda *args: waits.append(args[1]) or wait(*args)
    )
    redis.freeze()

    for number in range(20):
        jobs.mark.using(queue_name=f"queue{number}").enqueue("")

    assert len(waits) == 1 and waits[0] < 1
    assert Job.objects.count() == 20
    redis.thaw()


@pytest.mark.once
def test_a_listener_polls_while_redis_is_away_and_looks_when_it_is_back(redis, listen):
    listener, rung = listen()

    redis.crash()
    wait_for(lambda: listener.patience == POLL)
    redis.start()
    wait_for(lambda: listener.patience == SWEEP)

    assert rung.is_set()


@pytest.mark.once
@pytest.mark.parametrize("other", [{"KEY_PREFIX": "other"}, {"LOCATION": "{url}1"}])
def test_a_worker_hears_neither_other_projects_nor_other_queues(redis, listen, settings, other):
    ours = settings.CACHES["default"]
    _, for_urgent = listen("urgent")
    _, for_last = listen("last")
    theirs = {name: value.format(url=redis.url[:-1]) for name, value in other.items()}
    our_driver = drivers.get("redis")
    their_driver = type(our_driver)()
    their_driver.cache = ours | theirs

    their_driver.publish("urgent", 1)
    our_driver.publish("last", 1)

    assert for_last.wait(10)
    assert not for_urgent.wait(0.1)
    their_driver.client.connection_pool.disconnect()


@pytest.mark.once
@pytest.mark.parametrize("password", ["hunter2", "hunter2/x", "hunter2#x"])
def test_a_failure_never_shows_the_password(redis, settings, caplog, password):
    location = f"redis://someone:{password}@127.0.0.1:{redis.port}/0"
    settings.CACHES = {"default": settings.CACHES["default"] | {"LOCATION": location}}

    jobs.mark.enqueue("")

    wait_for(lambda: 'Redis at CACHES["default"] fails' in caplog.text)
    assert "hunter2" not in caplog.text
    assert not any(record.exc_info for record in caplog.records)
