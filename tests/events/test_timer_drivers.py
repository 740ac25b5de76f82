"""A timer's job passes through Redis or SQS like any other, and only for the date that stands."""

import pytest

from django_jobs.db import clock
from django_jobs.models import Job
from tests.apps.scheduled.models import Subscription
from tests.drivers.conftest import _sqs_client, redis, sqs  # noqa: F401
from tests.drivers.helpers import SMALL, reaches
from tests.events.test_catching_up import EXPIRE
from tests.events.test_timers import DAY, create, declare


@pytest.mark.once
@pytest.mark.parametrize("driver", ["redis", "sqs"])
def test_a_timer_follows_its_date_and_fires_once(transactional_db, driver, request, worker):
    service = request.getfixturevalue(driver)
    if driver == "sqs":
        service.create()
    declare(EXPIRE)
    # The first one's message is out by the time that its date moves away.
    postponed, hastened = create(ends_at=clock.now()), create(ends_at=clock.now() + DAY)
    Subscription.objects.filter(pk=postponed.pk).update(ends_at=clock.now() + DAY)
    worker(*SMALL, settings={"INSTALLED_APPS": ["tests.events.dated"]})
    Subscription.objects.filter(pk=hastened.pk).update(ends_at=clock.after(0.3))

    assert reaches(Job.objects.about(hastened).get(), "done").attempts == 1
    assert Job.objects.about(postponed).get().state == "scheduled"
