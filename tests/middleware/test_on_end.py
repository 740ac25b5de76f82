import pytest
from django.db import transaction
from django.utils import timezone

from django_jobs import batch, chain
from django_jobs.housekeeping import tasks
from django_jobs.models import Alert, Job
from django_jobs.testing import run_jobs
from tests.apps.hooked import jobs
from tests.middleware.support import run


def names():
    return [row.name.rpartition(".")[2] for row in Job.objects.order_by("pk")]


def test_it_gets_the_job_once_however_that_ends(seen):
    rows = [jobs.tracked.enqueue("value"), jobs.tracked.enqueue(), jobs.tracked_atomic.enqueue()]
    rows.append(jobs.tracked.enqueue())
    rows[-1].cancel()
    run_jobs(raise_errors=False)
    states = ["failed", "done", "done", "cancelled"]
    assert sorted(filter(None, seen)) == [(r.pk, s) for r, s in zip(rows, states, strict=True)]


def test_it_hears_of_links_that_fall_with_their_chain(seen):
    _, second = chain(jobs.plain.prepare("fail"), jobs.tracked.prepare()).enqueue()
    run(second)
    assert seen == [(second.pk, "cancelled")]


def test_a_worker_enqueues_it_for_plain_jobs_and_members_of_a_batch(worker):
    jobs.tracked.enqueue()
    jobs.tracked_atomic.enqueue()
    batch(jobs.tracked.prepare() for _ in range(40)).enqueue()
    assert worker("--burst", "--processes", "1").wait() == 0
    assert Job.objects.filter(name=jobs.track.name, state="done").count() == 42


def test_it_is_undone_with_the_transaction_that_ended_the_job():
    row = jobs.tracked.enqueue()
    with transaction.atomic():
        row.cancel()
        transaction.set_rollback(True)
    assert names() == ["tracked"]


def test_a_default_passes_over_its_own_jobs_and_those_that_it_enqueues(settings):
    settings.DJANGO_JOBS = {"DEFAULTS": {"on_end": jobs.track_and_tell.name}}
    run(jobs.plain.enqueue())
    assert names() == ["plain", "track_and_tell", "plain"]


@pytest.mark.once
def test_a_jobs_own_hook_may_enqueue_that_job_again(seen):
    run(jobs.page.enqueue(30))
    assert seen == list(range(30, -1, -1))


def test_hooks_that_name_each_other_come_to_an_end():
    run(jobs.ping.enqueue())
    assert names() == ["ping", "pong", "ping"]


def test_deleting_a_job_calls_no_hook_and_fails_none(seen):
    jobs.tracked.enqueue().delete()
    assert names() == []
    row = jobs.tracked.enqueue()
    row.cancel()
    row.delete()
    run_jobs()
    assert (Job.objects.get().state, seen, Alert.objects.count()) == ("cancelled", [], 0)


def test_a_job_is_not_pruned_before_its_hook_has_read_it(settings, seen):
    settings.DJANGO_JOBS = {"KEEP_DONE": 0}
    row, unhooked = jobs.tracked.enqueue(), jobs.plain.enqueue()
    Job.objects.cancel()
    Job.objects.filter(state="cancelled").update(finished_at=timezone.now().replace(year=2020))
    tasks.prune()
    assert not Job.objects.filter(pk=unhooked.pk).exists()
    run_jobs()
    assert seen == [(row.pk, "cancelled")]
