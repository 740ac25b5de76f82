"""Workflows on real worker processes."""

from django.db import transaction

from django_jobs.models import Job
from tests.apps.flows import jobs
from tests.apps.flows.models import Item
from tests.support import wait_for


def test_sync_and_async_workflows_run_to_their_end(worker, db_name):
    rows = [kind.enqueue(3) for kind in (jobs.whole, jobs.whole_async) for _ in range(5)]
    process = worker("--processes", "1", "--threads", "2")
    wait_for(lambda: Job.objects.filter(steps__kind="signal").count() == len(rows))
    for factor, row in enumerate(rows):
        row.signal("factor", factor)
    if db_name != "sqlite":
        with transaction.atomic():
            assert rows[-1].get_result(timeout=30) == 108
    assert [row.get_result(timeout=30) for row in rows] == [12 * n for n in range(10)]
    assert Job.objects.count() == 50
    assert "ERROR" not in process.output and "WARNING" not in process.output


def test_each_outlasts_its_timeout_and_moves_at_a_shutdown_without_a_repeat(worker):
    Item.objects.bulk_create(Item() for _ in range(30))
    row, visited = jobs.visit_all.enqueue(0.1), Item.objects.filter(visits__gt=0)
    first = worker("--processes", "1")
    wait_for(lambda: visited.count() >= 22)
    worker("--processes", "1")
    assert first.stop() == 0
    row.get_result(timeout=60)
    assert list(Item.objects.values_list("visits", flat=True)) == [1] * 30
    assert "done in" not in first.output
