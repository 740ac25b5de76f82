import pytest

from django_jobs import Event, batch, chain, enqueue_many
from django_jobs.concurrency import starts
from django_jobs.engine import liveness
from django_jobs.models import Job, Timer, Worker
from django_jobs.monitoring import limits
from django_jobs.store import claims
from django_jobs.store.queues import pause, resume
from django_jobs.testing import run_jobs
from tests.apps.keys import jobs
from tests.apps.keys.models import Deal
from tests.concurrency.support import ERROR, FATAL, admit_all, end, start, states

pytestmark = pytest.mark.usefixtures("ran")


def test_jobs_share_a_limit_however_they_are_enqueued(ran):
    jobs.pair.enqueue()
    jobs.also_pair.enqueue(key="1")
    enqueue_many([jobs.pair.prepare(), jobs.also_pair.prepare()])
    chain(jobs.pair.prepare(), jobs.pair.prepare()).enqueue()
    batch([jobs.pair.prepare()], then=jobs.pair.prepare()).enqueue()
    sizes = []
    while running := start():
        assert start() == []
        sizes.append(len(running))
        end(running)
    assert (sizes, set(states())) == ([2, 2, 2, 2], {"done"})
    assert set(Job.objects.values_list("attempts", flat=True)) == {1}


def test_a_full_limit_delays_nobody_else():
    enqueue_many(jobs.pair.prepare() for _ in range(50))
    start()
    others = [jobs.pair.enqueue(key=2), jobs.plain.enqueue()]
    assert start() == others


def test_an_event_names_its_limit_by_its_data():
    Deal.objects.bulk_create([Deal(tenant_id=tenant) for tenant in (1, 1, 2)])
    Deal.objects.update(stage=1)
    assert [row.args[0].data["tenant_id"] for row in start()] == [1, 2]


def test_the_most_urgent_job_gets_the_free_place():
    enqueue_many(jobs.pair.prepare() for _ in range(4))
    running = start()
    urgent = jobs.pair.using(priority=1).enqueue()
    end(running[:1])
    assert start() == [urgent]


def test_a_job_gives_up_its_place_between_attempts_and_waits_again(later):
    rows = [jobs.pair.enqueue() for _ in range(4)]
    failing, fatal = start()
    end([failing], ERROR)
    end([fatal], FATAL)
    running = start()
    later(20)
    fatal.retry()
    assert (running, start()) == (rows[2:], [])
    end(running)
    assert start() == rows[:2]


def test_a_job_keeps_its_key_while_it_waits_for_its_limit():
    rows = [jobs.ordered_alone.enqueue(key=key) for key in (1, 2)]
    rows.append(jobs.ordered_alone.using(priority=9).enqueue(key=2))
    for row in rows:
        running = start()
        assert running == [row]
        end(running)


def test_a_rate_counts_every_start_for_a_period(later):
    enqueue_many(jobs.metered.prepare() for _ in range(9))
    failed, deleted, done = start()
    end([failed], ERROR)
    end([deleted, done])
    deleted.delete()
    later(55)
    assert start() == []
    later(6)
    assert len(start()) == 3


def test_a_long_job_counts_from_its_start(later):
    enqueue_many(jobs.metered.prepare() for _ in range(9))
    start()
    later(61)
    assert len(start()) == 3


def test_an_idle_rate_saves_nothing_up(later):
    jobs.metered.enqueue()
    end(start())
    later(600)
    enqueue_many(jobs.metered.prepare() for _ in range(9))
    assert len(start()) == 3


@pytest.mark.parametrize("paused", [False, True])
def test_jobs_do_not_pile_up_behind_a_rate_while_nobody_takes_them(later, paused):
    enqueue_many(jobs.metered.prepare() for _ in range(9))
    if paused:
        pause("default")
    for _ in range(3):
        admit_all()
        later(70)
    resume("default")
    running = start()
    assert len(running) == 3
    end(running)
    later(55)
    assert start() == []


def test_a_cancelled_job_uses_none_of_the_rate_and_strands_nobody(later):
    rows = [jobs.metered.enqueue() for _ in range(6)]
    admit_all()
    rows[0].cancel()
    running = start()
    assert running == rows[1:4]
    end(running)
    admit_all()
    rows[4].cancel()
    later(61)
    assert start() == rows[5:]


def test_a_long_rate_keeps_its_count_in_few_rows(later):
    limit_hash = jobs.generous.enqueue().limit_hash
    end(start())
    first = Timer.objects.get(starts=1).due_at
    Timer.objects.bulk_create(
        Timer(kind="rate", subject=limit_hash, due_at=first, starts=1) for _ in range(295)
    )
    enqueue_many(jobs.generous.prepare() for _ in range(10))
    running = start()
    assert len(running) == 4
    end(running)
    later(3590)
    assert start() == []
    assert Timer.objects.count() < 10
    later(50)
    assert len(start()) == 6


def test_run_jobs_keeps_to_a_rate_unless_it_ignores_delays():
    enqueue_many(jobs.metered.prepare() for _ in range(5))
    assert (run_jobs(), run_jobs(scheduled=True)) == (3, 2)


def test_an_urgent_job_is_not_behind_others_of_its_rate_that_wait_in_a_backlog():
    enqueue_many(jobs.plain.prepare() for _ in range(10))
    enqueue_many(jobs.metered.using(priority=-10).prepare() for _ in range(9))
    start(1)
    urgent = jobs.metered.using(priority=100).enqueue()
    assert start(1) == [urgent]
    assert sum(row.name == jobs.metered.name for row in start()) == 2


@pytest.mark.parametrize("kind", [jobs.unique_alone, jobs.metered, jobs.unique])
@pytest.mark.parametrize("how", ["paused", "unserved"])
def test_jobs_in_a_closed_queue_hold_up_none_elsewhere(kind, how, later):
    enqueue_many(kind.using(queue_name="away").prepare() for _ in range(5))
    admit_all()
    if how == "paused":
        pause("away")
    else:
        liveness.beat(Worker(name="busy", queue_names="default"))
    row = kind.enqueue()
    assert start(queues=["default"]) == [row]
    end([Job.objects.get(pk=row.pk)])
    resume("away")
    later(61)
    assert {each.queue_name for each in start()} == {"away"}


def test_candidates_from_two_queues_never_exceed_the_limit_together():
    enqueue_many(jobs.pair.using(queue_name=name).prepare() for name in "aabb")
    for _ in range(2):
        running = start()
        assert (len(running), start()) == (2, [])
        end(running)
    assert list(Job.objects.values_list("state", "attempts").distinct()) == [("done", 1)]


def test_a_rate_counts_from_the_start_even_if_the_claim_took_long(later):
    enqueue_many(jobs.metered.prepare() for _ in range(6))
    admit_all()
    cursor = claims.QueueCursor()
    cursor.poll()
    claimed_jobs = cursor.claim(3, claims.new_claim(), None)
    later(50)
    starts.renew(claimed_jobs)
    assert starts.check(claimed_jobs).refused == set()
    later(50)
    assert start() == []


def test_a_limit_says_what_its_jobs_wait_for():
    rows = [kind.enqueue() for kind in [jobs.pair] * 3 + [jobs.metered] * 4 + [jobs.ordered] * 2]
    start()
    found = [limits.obstacle(Job.objects.get(pk=rows[n].pk)) for n in (2, 6, 8)]
    assert [(each.kind, each.limit_name, each.holder_id) for each in found] == [
        ("concurrency", "pair:1", None),
        ("rate", "metered", None),
        ("key", "", rows[7].pk),
    ]
    assert {each.name: (each.waiting, each.running) for each in limits.limits()} == {
        "pair:1": (1, 2),
        "metered": (1, 3),
    }


def test_the_largest_groups_are_named():
    enqueue_many(jobs.fair.prepare(key=key) for key in "abb")
    jobs.plain.enqueue()
    assert [(each.name, each.waiting) for each in limits.largest_groups()] == [("b", 2), ("a", 1)]


def test_a_name_shows_the_ids_of_an_events_record_and_none_of_its_text():
    jobs.greet.enqueue(Event("create", "keys.deal", 1, {"email": "a@example.com", "tenant_id": 7}))
    assert [each.name for each in limits.limits()] == ["to:{email}"]
    assert [each.name for each in limits.largest_groups()] == ["7"]


@pytest.mark.parametrize("is_taken", [True, False])
def test_an_urgent_job_has_a_head_start_on_the_workers_of_other_queues(
    is_taken, later, monkeypatch
):
    monkeypatch.setattr("django_jobs.concurrency.limits.HEAD_START", 5)
    for name in ("bulk", "urgent"):
        liveness.beat(Worker(name=name, queue_names=name))
    enqueue_many(jobs.fair_alone.using(queue_name="bulk").prepare() for _ in range(3))
    running = start()
    urgent = jobs.fair_alone.using(queue_name="urgent", priority=100).enqueue()
    end(running)
    assert start(queues=["bulk"]) == []
    if is_taken:
        assert start(queues=["urgent"]) == [urgent]
    else:
        later(5)
        assert len(start(queues=["bulk"])) == 1
