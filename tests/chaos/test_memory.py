"""docs/guarantees.md has the command for a million jobs."""

import os
import time

import psutil
import pytest

from django_jobs import enqueue_many
from django_jobs.models import Job
from tests.apps.worker import jobs
from tests.apps.worker.models import Tally
from tests.chaos.storm import is_job_process
from tests.support import wait_for

JOBS = int(os.environ.get("MEMORY_JOBS", 40_000))
WAVES = 10


@pytest.mark.only_db("postgresql")
@pytest.mark.timeout(180 + JOBS / 1000)
def test_memory_stays_flat(worker):
    Tally.objects.create(name="points")
    process = worker("--processes", "1", "-v", "0", settings={"DEBUG": True})
    mix = [jobs.nothing] * 1978 + [jobs.look_around] * 20 + [jobs.award, jobs.fail]
    waiting = Job.objects.filter(state__in=["queued", "running"])
    sizes, pids = [], set()
    for _ in range(WAVES):
        enqueue_many(mix[number % len(mix)].prepare() for number in range(JOBS // WAVES))
        wait_for(lambda: time.sleep(0.2) or not waiting.exists(), 120)
        [child] = filter(is_job_process, process.children())
        pids.add(child.pid)
        sizes.append(
            [one.memory_info().rss / 2**20 for one in (psutil.Process(process.pid), child)]
        )
    for name, megabytes in zip(["supervisor", "child"], zip(*sizes, strict=True), strict=True):
        print(name, *(f"{size:.1f}" for size in megabytes))
        assert megabytes[-1] - megabytes[2] < 8
    assert len(pids) == 1
