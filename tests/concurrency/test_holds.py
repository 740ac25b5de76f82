from datetime import timedelta

import pytest

from django_jobs.models import Job
from django_jobs.monitoring import limits
from django_jobs.testing import run_jobs
from tests.apps.keys import jobs
from tests.concurrency.support import admit_all, start

pytestmark = pytest.mark.usefixtures("ran")

LIMIT = jobs.held.options.limit


def test_nothing_starts_under_a_held_limit_not_even_what_was_queued(later):
    waiting, other = jobs.held.enqueue(key=7), jobs.held.enqueue(key=8)
    admit_all()
    LIMIT.hold(timedelta(minutes=2), key="7")
    LIMIT.hold(5, key=7)
    later(119)
    assert start() == [other]
    assert limits.obstacle(Job.objects.get(pk=waiting.pk)).kind == "hold"
    later(2)
    assert start() == [waiting]


@pytest.mark.parametrize("kind", [jobs.held, jobs.held_atomic, jobs.hold_from_async])
def test_a_hold_outlives_the_job_that_raises_after_it(kind, later):
    def hold_and_raise():
        LIMIT.hold(120, key=1)
        raise ValueError

    jobs.plans["first"] = [hold_and_raise]
    kind.enqueue(1 if kind.is_async else "first")
    jobs.held.enqueue("second")
    assert run_jobs(raise_errors=False) == 1
    later(121)
    run_jobs(raise_errors=False)
    assert "second" in jobs.ran


def test_a_hold_is_for_the_callers_tenant(settings):
    settings.DJANGO_JOBS = {"CONTEXTS": [jobs.Tenant]}
    for tenant in "ab":
        with jobs.Tenant().restore(tenant):
            jobs.held.enqueue(tenant)
    with jobs.Tenant().restore("a"):
        LIMIT.hold(60, key=1)
    with pytest.raises(ValueError, match="with the tenant active"):
        LIMIT.hold(60, key=1)
    run_jobs()
    assert jobs.ran == ["b"]
    assert [each.name for each in limits.limits()] == ["held:1 (Tenant a)"]


@pytest.mark.parametrize(
    ("seconds", "fields", "message"),
    [(60, {}, "needs key="), (60, {"kee": 1}, 'Did you mean "key"'), ("60", {"key": 1}, "seconds")],
)
def test_a_bad_hold_says_why(seconds, fields, message):
    with pytest.raises(TypeError, match=message):
        LIMIT.hold(seconds, **fields)
