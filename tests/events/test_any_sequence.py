"""After any sequence of writes, the events rebuild the tables, and the tables are as without us."""

from contextlib import ExitStack
from random import Random

import pytest
from django.db import DatabaseError, transaction

from django_jobs.events import spool
from tests.apps.events.models import twin, watched
from tests.events.replay import Replica, stored
from tests.events.writes import WRITES

TABLES = ["Group", "Item", "Child", "Link"]


def attempt(write, models, seed):
    try:
        with transaction.atomic():
            return write(models, Random(seed))
    except DatabaseError as error:
        return type(error)


def rows(model):
    """Without the names of the columns, which hold the model's own in a link table."""
    return [list(row.values()) for row in stored(model)]


@pytest.mark.parametrize("seed", range(3))
def test_events_rebuild_the_tables_and_the_tables_equal_their_twins(log, seed, monkeypatch):
    random, replica, blocks = Random(seed), Replica(), []
    monkeypatch.setattr(spool, "PAGE_SIZE", random.choice([2, 3]) if seed % 2 else spool.PAGE_SIZE)

    def leave_block():
        transaction.set_rollback(random.random() < 0.5)
        blocks.pop().close()

    for _ in range(4):
        try:
            for _ in range(25):
                if random.random() < 0.1:
                    blocks.append(ExitStack())
                    blocks[-1].enter_context(transaction.atomic())
                elif blocks and random.random() < 0.2:
                    leave_block()
                write, choices = random.choice(WRITES), random.random()
                assert attempt(write, watched, choices) == attempt(write, twin, choices), write
        finally:
            while blocks:
                leave_block()
        for event in log.take():
            replica.apply(event)
        for name in TABLES:
            model = getattr(watched, name)
            assert replica.rows(model) == stored(model)
            assert rows(model) == rows(getattr(twin, name))
    assert replica.tables
