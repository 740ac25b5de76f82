"""Several real workers, and the start and end times that their jobs recorded."""

from itertools import pairwise

import pytest
from django.db import connection
from django.db.models import Q

from django_jobs import batch, chain, enqueue_many
from django_jobs.db import clock
from django_jobs.engine import liveness
from django_jobs.models import Alert, Job, LimitState, Timer
from tests.apps.keys import jobs
from tests.concurrency.support import counts, states
from tests.support import wait_for


def wait_until_all_have_ended():
    wait_for(lambda: not Job.objects.filter(finished_at=None).exists(), timeout=90)


def spans(definition, key=None):
    rows = Job.objects.filter(name=definition.name, state="done").order_by("pk")
    return [row.result for row in rows if key is None or row.args[0] == key]


def most_at_once(spans):
    return max(sum(start <= moment < end for start, end in spans) for moment, _ in spans)


def is_in_turn(spans):
    return all(before[1] <= after[0] for before, after in pairwise(spans))


def test_three_workers_exceed_no_limit_break_no_order_and_call_back_once(worker):
    for _ in range(3):
        worker("--processes", "1", "--threads", "4", "--no-scheduler")
    wait_for(lambda: liveness.live().count() == 3, timeout=90)

    enqueue_many(jobs.timed_rate.prepare() for _ in range(30))
    links = chain(jobs.timed_atomic.prepare() for _ in range(10)).enqueue()
    members = [jobs.timed.prepare("member", 0.05) for _ in range(20)]
    group = batch(members, then=jobs.timed.prepare("then"), finally_=jobs.timed.prepare("finally"))
    group = group.enqueue()
    for _ in range(10):
        for key in (1, 2):
            jobs.timed_ordered.enqueue(key, 0.01)
            jobs.timed_pair.enqueue(key, 0.1)
            newest = jobs.timed_unique.enqueue(key, 0.02)
    wait_until_all_have_ended()

    for key in (1, 2):
        assert len(spans(jobs.timed_ordered, key)) == len(spans(jobs.timed_pair, key)) == 10
        assert is_in_turn(spans(jobs.timed_ordered, key))
        assert is_in_turn(spans(jobs.timed_unique, key))
        assert most_at_once(spans(jobs.timed_pair, key)) <= 2
    assert Job.objects.filter(key_hash=newest.key_hash, started_at__gt=newest.enqueued_at).exists()
    starts = sorted(start for start, _ in spans(jobs.timed_rate))
    assert len(starts) == 30
    assert all(eleventh - first >= 1 for first, eleventh in zip(starts, starts[10:], strict=False))
    assert states(links) == ["done"] * 10 and is_in_turn(spans(jobs.timed_atomic))
    assert counts(group) == (20, 0, 0, 0)
    last_end = max(end for _, end in spans(jobs.timed, "member"))
    for name in ("then", "finally"):
        assert [start >= last_end for start, _ in spans(jobs.timed, name)] == [True]


@pytest.mark.usefixtures("transactional_db")
def test_a_crash_or_a_timeout_frees_the_key_and_settles_the_chain_and_the_batch(worker):
    members = [chain(jobs.holder.prepare(how), jobs.timed.prepare()) for how in ("exit", "hang")]
    group = batch([*members, jobs.holder.prepare("return")], allow_failures=True).enqueue()
    assert worker("--burst", "--processes", "1", "--no-scheduler").wait(90) == 0
    assert states() == ["failed", "cancelled", "failed", "cancelled", "done"]
    assert counts(group) == (1, 2, 0, 0)


def test_places_and_rates_hold_while_children_are_killed(worker):
    workers = [worker("--processes", "2", "--no-scheduler") for _ in range(2)]
    enqueue_many(jobs.timed_rate.prepare() for _ in range(30))
    enqueue_many(jobs.timed_pair.prepare(1, 0.05) for _ in range(60))
    for number, process in enumerate(workers, 1):
        wait_for(lambda: len(spans(jobs.timed_pair)) >= 10 * number, timeout=90)  # noqa: B023
        process.children()[-1].kill()
    wait_until_all_have_ended()

    assert set(states()) == {"done"}
    assert most_at_once(spans(jobs.timed_pair)) <= 2
    starts = sorted(start for start, _ in spans(jobs.timed_rate))
    assert all(eleventh - first >= 1 for first, eleventh in zip(starts, starts[10:], strict=False))


def test_many_places_hold_as_they_go_from_plenty_to_none(worker):
    for _ in range(2):
        worker("--processes", "1", "--threads", "16", "--no-scheduler")
    wait_for(lambda: liveness.live().count() == 2, timeout=90)
    durations = ([0.001] * 60 + [0.1] * 40) * 3
    enqueue_many(jobs.timed_twenty.prepare(1, seconds) for seconds in durations)
    wait_until_all_have_ended()

    assert len(spans(jobs.timed_twenty)) == len(durations)
    assert most_at_once(spans(jobs.timed_twenty)) <= 20


@pytest.mark.only_db("postgresql")
def test_a_job_under_a_rate_starts_although_every_claim_is_slow(worker):
    slow_claims = """
        CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_sleep(0.6); RETURN NULL; END';
        CREATE TRIGGER slow AFTER UPDATE ON django_jobs_job FOR EACH ROW
        WHEN (OLD.state = 'queued' AND NEW.state = 'running') EXECUTE FUNCTION slow()"""
    with connection.cursor() as cursor:
        cursor.execute(slow_claims)
        try:
            jobs.timed_rate.enqueue()
            assert worker("--processes", "1", "--burst").wait() == 0
        finally:
            cursor.execute("DROP FUNCTION slow CASCADE")
    assert states() == ["done"]


def test_a_tenants_first_job_passes_the_backlog_of_another(worker):
    enqueue_many(jobs.timed_fair.prepare("big", 0.02) for _ in range(3000))
    worker("--processes", "1", "--no-scheduler", "-v", "0")
    wait_for(lambda: spans(jobs.timed_fair), timeout=90)
    for number in range(5):
        row = jobs.timed_fair.enqueue(f"new {number}")
        wait_for(lambda: states([row]) == ["done"])  # noqa: B023
    assert Job.objects.filter(state="queued").count() > 2000


def test_a_thousand_jobs_ride_out_an_hours_outage_of_their_api(worker, tmp_path):
    calls = tmp_path / "calls"

    def is_at_rest():
        """A pass that is still under way would plan the next probe by the old clock."""
        is_busy = Q(state__in=["queued", "running"]) | Q(wake_at__lte=clock.now())
        timers = Timer.objects.filter(due_at__lte=clock.after(1))
        return not any(found.exists() for found in (Job.objects.filter(is_busy), timers))

    def let_the_next_probe_come():
        """Moves the breaker's clock, and returns by how many seconds."""
        wait_for(is_at_rest)
        state, now = LimitState.objects.get(), clock.now()
        LimitState.objects.update(probe_at=now)
        # By id, as a worker locks them. Going through the index could deadlock with one on MariaDB.
        waking = Job.objects.exclude(wake_at=None)
        for job_id in list(waking.values_list("id", flat=True)):
            waking.filter(pk=job_id).update(wake_at=now)
        wait_for(lambda: LimitState.objects.get().failures != state.failures)
        return (state.probe_at - now).total_seconds()

    enqueue_many(jobs.call_api.prepare(str(calls)) for _ in range(1000))
    worker("--processes", "1", "--threads", "4", "--no-scheduler", "-v", "0")
    wait_for(lambda: LimitState.objects.exclude(tripped_at=None).exists(), timeout=90)
    passed = 0
    while passed < 3600:
        passed += let_the_next_probe_come()
    assert len(calls.read_text()) < 48
    calls.with_suffix(".up").touch()
    let_the_next_probe_come()
    wait_until_all_have_ended()
    assert set(states()) == {"done"}
    assert Alert.objects.count() == 1
