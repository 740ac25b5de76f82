from types import SimpleNamespace

import pytest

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


def test_a_few_jobs_at_a_time_ring_plainly(notes_for):
    assert notes_for([0, 1, 2, 8, 9, 30]) == [(0, "default"), (8, "default"), (30, "default")]


def test_a_loop_rings_seldom_and_says_so(notes_for):
    notes = notes_for([*range(0, 40, 2), 200])
    assert notes == [(0, "default"), (6, "default+"), (200, "default")]


def test_a_loop_is_known_on_a_slow_link_too(notes_for):
    assert notes_for([0, 9, 15, 21, 27], round_trip=3) == [(0, "default"), (9, "default+")]


def test_a_worker_keeps_looking_for_as_long_as_a_loop_is_silent():
    rings = []
    listener = database.NotifyListener(["default"], lambda: rings.append(None))
    listener.start()
    try:
        wait_for(lambda: rings or notify.send("default"))
        before = len(rings)
        notify.send("default+")
        wait_for(lambda: len(rings) >= before + database.WAKEUPS)
    finally:
        listener.stop()
        listener.join()
