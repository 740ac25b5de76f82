from types import SimpleNamespace
from unittest.mock import patch

import pytest
from django.db import connection, connections

from django_jobs.db import notify
from django_jobs.drivers import base, database
from tests.support import wait_for

pytestmark = [pytest.mark.only_db("postgresql"), pytest.mark.django_db(transaction=True)]


@pytest.fixture
def notes_for(monkeypatch):
    """What a process sends for jobs that it enqueues at these milliseconds."""
    clock, notes = SimpleNamespace(monotonic=lambda: 100 + clock.ms / 1000), []
    monkeypatch.setattr(base, "time", clock)
    monkeypatch.setattr(database, "time", clock)

    def enqueue_at(moments, round_trip=0):
        def send(note):
            notes.append((clock.ms, note))
            clock.ms += round_trip

        monkeypatch.setattr(notify, "send", send)
        driver = database.DatabaseDriver()
        for clock.ms in moments:
            driver.notify("default", 1)
        return notes

    return enqueue_at


def test_a_few_jobs_at_a_time_notify_plainly(notes_for):
    assert notes_for([0, 1, 2, 8, 9, 30]) == [(0, "default"), (8, "default"), (30, "default")]


def test_a_loop_notifies_seldom_and_says_so(notes_for):
    notes = notes_for([*range(0, 40, 2), 200])
    assert notes == [(0, "default"), (6, "default+"), (200, "default")]


def test_a_loop_is_known_on_a_slow_link_too(notes_for):
    assert notes_for([0, 9, 15, 21, 27], round_trip=3) == [(0, "default"), (9, "default+")]


@pytest.fixture
def listener():
    """On this thread's connection, as the heartbeat has it. `wakeups` counts what it has heard."""
    wakeups = []
    listener = database.NotifyListener(["default"], lambda: wakeups.append(None))
    listener.wakeups = wakeups
    connection.close()
    with patch.object(connections["default"], "is_dedicated", True, create=True):
        assert listener.receive(0)
        yield listener
    connection.close()


def test_a_notification_that_arrives_during_a_statement_is_not_lost(listener):
    notify.send("other")
    notify.send("default")
    assert listener.receive(0)
    assert len(listener.wakeups) == 1


def test_a_worker_keeps_polling_for_as_long_as_a_loop_is_silent(listener):
    notify.send("default+")
    wait_for(lambda: listener.receive(0.1) and len(listener.wakeups) == database.WAKEUPS)
