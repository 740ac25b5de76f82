import pytest

from django_jobs import Limit, enqueue_many
from django_jobs.concurrency import breakers
from django_jobs.housekeeping import tasks
from django_jobs.models import Alert, Job, LimitState
from django_jobs.monitoring import limits
from django_jobs.store.queues import pause
from django_jobs.testing import run_jobs
from tests.apps.keys import jobs
from tests.concurrency.support import ERROR, FATAL, admit_all, end, start, states

pytestmark = pytest.mark.usefixtures("ran")


def trip(count=6):
    """Returns the jobs, of which the first three have failed once."""
    rows = [jobs.guarded.enqueue() for _ in range(count)]
    for _ in range(3):
        end(start(1), ERROR)
    return rows


def test_a_tripped_breaker_stops_its_jobs_and_no_others(later):
    trip()
    other = jobs.guarded.enqueue(key=2)
    later(9)
    assert start() == [other]
    assert sorted(Job.objects.values_list("attempts", flat=True)) == [0, 0, 0, 1, 1, 1, 1]
    [alert] = Alert.objects.all()
    assert (alert.name, alert.job_id) == ("guarded:1", None) and "Broken for now" in alert.error


@pytest.mark.parametrize("between", [FATAL, None])
def test_only_failures_in_a_row_count_and_giving_up_is_none(between):
    enqueue_many(jobs.guarded.prepare() for _ in range(8))
    for outcome in (ERROR, ERROR, between, between):
        end(start(1), *filter(None, [outcome]))
    assert not LimitState.objects.exclude(tripped_at=None).exists()
    end(start(1), ERROR)
    assert LimitState.objects.exclude(tripped_at=None).exists() == (between is FATAL)


def test_probes_go_one_at_a_time_uncharged_and_ever_more_seldom(later):
    trip(12)
    probes = []
    for wait in (10, 20, 40, 80, 160, 300, 300):
        later(wait - 2)
        assert start() == []
        later(2)
        [probe] = start()
        end([probe], ERROR)
        probes.append(probe.pk)
    assert len(set(probes)) == len(probes)
    assert sum(Job.objects.values_list("attempts", flat=True)) == 3
    assert Alert.objects.count() == 1


def test_no_probe_goes_while_the_last_still_runs_and_its_success_frees_all(later):
    trip()
    later(10)
    probe = start()
    later(600)
    assert start() == []
    end(probe)
    assert len(start()) == 5


def test_a_probe_is_neither_a_job_with_one_attempt_nor_one_in_a_paused_queue(later):
    jobs.guarded.using(queue_name="away").enqueue()
    jobs.guarded_once.using(priority=-1).enqueue()
    pause("away")
    rows = trip()
    later(10)
    assert start() == rows[:1]


def test_a_breaker_shows_and_can_be_reset(later):
    rows = trip()
    later(2)
    assert start() == []
    [status] = limits.limits()
    assert (status.name, status.waiting, status.failures) == ("guarded:1", 6, 3)
    assert limits.obstacle(Job.objects.get(pk=rows[0].pk)).kind == "breaker"
    assert [breakers.reset(status.limit_hash) for _ in range(2)] == [True, False]
    assert start() == rows


def test_run_jobs_ends_while_every_probe_fails_and_goes_on_afterwards():
    jobs.plans["x"] = [ValueError()] * 4
    enqueue_many(jobs.guarded.prepare("x") for _ in range(5))
    assert run_jobs(scheduled=True, raise_errors=False) == 4
    assert run_jobs(scheduled=True) == 5
    assert set(states()) == {"done"}


@pytest.mark.parametrize("breaker", [0, -1, 1.5, True, "10"])
def test_a_breaker_is_a_whole_number(breaker):
    with pytest.raises(ValueError, match="breaker must be a whole number"):
        Limit("crm", breaker=breaker)


def test_probes_come_from_each_queue_in_turn(later):
    jobs.guarded.using(queue_name="a").enqueue()
    trip()
    queue_names = set()
    for _ in range(7):
        later(300)
        [probe] = start()
        end([probe], ERROR)
        queue_names.add(probe.queue_name)
    assert queue_names == {"a", "default"}


def test_a_breaker_is_forgotten_a_week_after_its_jobs_have_gone(later):
    trip()
    later(8 * 86400)
    tasks.prune()
    assert LimitState.objects.count() == 1
    Job.objects.all().cancel()
    tasks.prune()
    assert not LimitState.objects.exists()


def test_a_job_whose_probe_failed_has_started_and_does_not_expire(later):
    Job.objects.filter(pk__in=[row.pk for row in trip(3)]).cancel()
    row = jobs.guarded_expiring.enqueue()
    later(10)
    assert start() == [row]
    end(Job.objects.filter(pk=row.pk), ERROR)
    later(120)
    run_jobs()
    assert states([row]) == ["done"]


@pytest.mark.parametrize("closing", ["trips", "is held"])
def test_a_limit_that_closes_leaves_no_candidates_in_other_jobs_way(later, closing):
    enqueue_many(jobs.guarded.prepare() for _ in range(200))
    other = jobs.plain.enqueue()
    if closing == "trips":
        end(start(3), ERROR)
    else:
        admit_all()
        jobs.guarded.options.limit.hold(5, key=1)
    assert start(1) + start(1) == [other]
    assert not Job.objects.filter(state="queued").exists()
    later(3600)
    while running := start():
        end(running)
    assert Job.objects.filter(state="done").count() == 200
