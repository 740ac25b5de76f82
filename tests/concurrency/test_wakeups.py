"""Admission comes back for every waiting job, and rests while there is nothing to do."""

import pytest

from django_jobs import enqueue_many
from django_jobs.engine import promote
from django_jobs.models import Job, Timer
from django_jobs.store import rows
from django_jobs.store.outcomes import UNSTARTED
from django_jobs.store.queues import pause, resume
from tests.apps.keys import jobs
from tests.concurrency.support import ERROR, admit_all, end, start

pytestmark = pytest.mark.usefixtures("ran")


def comes_to_rest():
    return not all(promote.promote_due() for _ in range(5))


def test_a_tripped_breaker_in_a_paused_queue_rests_and_probes_after_the_pause(later):
    enqueue_many(jobs.guarded.prepare() for _ in range(5))
    for _ in range(3):
        end(start(1), ERROR)
    pause("default")
    later(11)
    assert comes_to_rest()
    resume("default")
    later(11)
    assert len(start()) == 1


def test_a_limit_whose_next_job_is_locked_rests(monkeypatch, later):
    held = jobs.pair.enqueue()
    jobs.pair.enqueue()
    Job.objects.filter(pk=held.pk).update(wake_at=None)
    lock = rows.lock
    with monkeypatch.context() as patch:
        patch.setattr(rows, "lock", lambda ids, wait: lock(set(ids) - {held.pk}, wait))
        assert comes_to_rest()
    later(1)
    assert len(start()) == 2


@pytest.mark.parametrize("kind", [jobs.fair_alone, jobs.unique])
def test_a_job_that_is_put_back_leaves_its_place_or_key_to_other_queues(kind):
    kind.using(queue_name="away").enqueue()
    claimed = start()
    row = kind.enqueue()
    assert start() == []
    pause("away")
    end(claimed, UNSTARTED)
    assert start() == [row]


def test_looks_at_a_key_do_not_add_up(later):
    pause("away")
    for _ in range(5):
        jobs.unique.using(queue_name="away").enqueue()
        jobs.unique.enqueue()
        admit_all()
    assert Timer.objects.exclude(due_at=None).count() == 1
