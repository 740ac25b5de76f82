"""Cancelling, retrying and deleting at awkward moments."""

import pytest

from django_jobs import batch, chain
from django_jobs.engine import controls
from django_jobs.models import Job
from django_jobs.store import claims
from django_jobs.store.outcomes import DONE, UNSTARTED, UNWANTED
from django_jobs.testing import run_jobs
from django_jobs.workflows import batches
from tests.apps.flows import jobs as flows
from tests.apps.flows.models import Item
from tests.apps.keys import jobs
from tests.concurrency.support import counts, end, start, states
from tests.workflows.support import prepare


@pytest.mark.parametrize("outcome", [UNWANTED, UNSTARTED, DONE])
@pytest.mark.parametrize("kind", [jobs.plain, jobs.ordered])
def test_a_member_that_runs_through_a_cancel_and_a_retry_is_retried_too(ran, kind, outcome):
    links = chain(kind.prepare("first"), kind.prepare("second"))
    created = batch([links, kind.prepare("third")], then=jobs.plain.prepare("then")).enqueue()
    running = start(1)
    assert (created.cancel(), created.retry()) == (3, 3)
    end(running, outcome)
    run_jobs()
    assert (counts(created), ran[-1]) == ((2, 0, 0, 0), "then")
    assert ran.count("first") == (outcome is not DONE)


def test_a_cancel_after_that_retry_stands(ran):
    row = jobs.plain.enqueue()
    running = start()
    assert row.cancel() and row.retry() and row.cancel()
    end(running, UNWANTED)
    assert states() == ["cancelled"]


def test_no_member_starts_while_a_batch_is_being_cancelled(ran, monkeypatch):
    created = batch(jobs.plain.prepare() for _ in range(3)).enqueue()
    cancel = controls.cancel

    def beaten_by_a_worker(members):
        cursor = claims.QueueCursor()
        cursor.poll()
        claimed = cursor.claim(2, claims.new_claim(), None)
        assert batches.must_not_start(claimed) == {each.id for each in claimed}
        end(Job.objects.filter(state="running"), UNSTARTED)
        return cancel(members)

    monkeypatch.setattr(controls, "cancel", beaten_by_a_worker)
    created.cancel()
    assert set(Job.objects.values_list("state", "cause")) == {("cancelled", "Cancelled")}
    created.retry()
    end(start(), UNSTARTED)
    assert states() == ["queued"] * 3


def test_a_retry_finishes_a_batch_without_its_deleted_members(ran):
    item = Item.objects.create()
    members = [prepare(lambda run, item: None, item), flows.double.prepare(1)]
    created = batch(members, then=jobs.plain.prepare("then")).enqueue()
    item.delete()
    run_jobs(raise_errors=False)
    created.members.filter(state="failed").delete()
    created.refresh_from_db()
    assert (created.count_deleted(), ran) == ((1, 0), [])
    created.retry()
    run_jobs()
    assert (counts(created), created.total, ran) == ((1, 0, 0, 0), 1, ["then"])
