"""After any sequence of writes, the events rebuild the tables, the tables are as without us, and
each record has exactly the timers that its date calls for.
"""

from contextlib import ExitStack
from random import Random

import pytest
from django.db import DatabaseError, transaction

from django_jobs import At, watch
from django_jobs.events import spool
from django_jobs.models import Job
from django_jobs.testing import run_jobs
from tests.apps.events.models import twin, watched
from tests.apps.scheduled.handlers import expire, remind
from tests.events.replay import Replica, stored
from tests.events.test_timers import fired  # noqa: F401
from tests.events.writes import DAY, WRITES
from tests.scheduler.conftest import time  # noqa: F401

# ruff: noqa: F811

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


def wanted_timers():
    return sorted(
        (job.name, record.pk, record.due + offset)
        for model, job, offset in ((watched.Item, expire, 0 * DAY), (watched.Child, remind, -DAY))
        for record in model.objects.exclude(due=None)
    )


@pytest.mark.parametrize("seed", range(3))
def test_events_rebuild_the_tables_and_the_tables_equal_their_twins(
    log, seed, monkeypatch, time, fired
):
    watch(watched.Item, at=At("due", expire))
    watch(watched.Child, at=At("due", remind, before=DAY))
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
            if event.action != "due":
                replica.apply(event)
        timers = Job.objects.filter(event_action="due")
        assert sorted((t.name, t.args[0].pk, t.run_after) for t in timers) == wanted_timers()
        for name in TABLES:
            model = getattr(watched, name)
            assert replica.rows(model) == stored(model)
            assert rows(model) == rows(getattr(twin, name))
    assert replica.tables and wanted_timers()

    Job.objects.exclude(event_action="due").delete()
    time.pass_(days=400)
    run_jobs()
    expected = [(name.rpartition(".")[2], pk) for name, pk, _ in wanted_timers()]
    assert sorted((name, event.pk) for name, event, _ in fired) == expected
