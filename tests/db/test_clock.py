import sys
import time
from types import SimpleNamespace

import pytest
from django.db import ProgrammingError, connection, transaction

from django_jobs.db import clock

pytestmark = [pytest.mark.django_db, pytest.mark.only_db("postgresql", "mariadb", "mysql")]


@pytest.mark.parametrize("mover", ["a wrong clock", "freezegun", "time_machine"])
def test_the_database_tells_the_time_unless_a_test_moves_it(mover, monkeypatch):
    real = time.time

    def tomorrow():
        return real() + 86400

    monkeypatch.setattr(clock, "_reading", (0.0, 0.0, 0.0))
    monkeypatch.setattr(time, "time", tomorrow)
    if mover == "freezegun":
        tomorrow.__module__ = "freezegun.api"
    hatch = SimpleNamespace(is_travelling=lambda: mover == "time_machine")
    monkeypatch.setitem(sys.modules, "time_machine", SimpleNamespace(escape_hatch=hatch))
    assert round((clock.timestamp() - real()) / 86400) == (mover != "a wrong clock")


def test_reading_the_clock_does_not_hide_the_error_that_broke_a_transaction(monkeypatch):
    monkeypatch.setattr(clock, "_reading", (0.0, 0.0, 0.0))
    with pytest.raises(ProgrammingError), transaction.atomic():
        try:
            connection.cursor().execute("SELECT * FROM nowhere")
        finally:
            assert abs(clock.timestamp() - time.time()) < 60
