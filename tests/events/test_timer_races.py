"""Several writers at once leave one timer for each record, and one row for each schedule."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from random import Random

import pytest
from django.db import connections

from django_jobs import At, watch
from django_jobs.db import clock
from django_jobs.events import catching_up
from django_jobs.models import Job, Schedule
from tests.apps.scheduled.handlers import expire
from tests.apps.scheduled.jobs import report
from tests.apps.scheduled.models import Subscription

pytestmark = pytest.mark.django_db(transaction=True)


def side_by_side(*functions):
    def run(function):
        try:
            function()
        finally:
            connections.close_all()

    with ThreadPoolExecutor(len(functions)) as pool:
        list(pool.map(run, functions))


def test_writers_and_catching_up_leave_one_timer_for_each_date():
    now = clock.now()
    pks = [Subscription.objects.create(ends_at=now + timedelta(days=1)).pk for _ in range(6)]
    watch(Subscription, at=At("ends_at", expire))

    def write(seed):
        random = Random(seed)
        for _ in range(15):
            ends_at = now + timedelta(days=random.randint(1, 3))
            Subscription.objects.filter(pk=random.choice(pks[:3])).update(ends_at=ends_at)

    side_by_side(lambda: write(1), lambda: write(2), lambda: write(3), catching_up.scan_everything)
    timers = sorted((job.args[0].pk, job.run_after) for job in Job.objects.all())
    assert timers == sorted(Subscription.objects.values_list("pk", "ends_at"))


def test_callers_may_set_the_same_schedules_at_once():
    def set_all():
        for number in range(10):
            Schedule.objects.set(f"r{number}", report, every=60)

    side_by_side(*[set_all] * 4)
    assert Schedule.objects.stored().count() == 10
