"""Whatever people and workers do, in whatever order, the queue's promises hold."""

import random
from collections import Counter, defaultdict

import pytest

from django_jobs import batch, chain, enqueue_many
from django_jobs.db import clock
from django_jobs.engine import promote
from django_jobs.models import Batch, Job
from django_jobs.models.states import ENDED
from django_jobs.store.outcomes import DONE, UNSTARTED, Kind, Outcome
from tests.apps.keys import jobs
from tests.concurrency.support import ERROR, FATAL, end, start

KINDS = [
    *(jobs.plain, jobs.unique, jobs.debounced, jobs.ordered, jobs.once),
    *(jobs.pair, jobs.metered, jobs.ordered_alone, jobs.unique_alone),
]
OUTCOMES = [
    *[DONE] * 4,
    *(ERROR, FATAL, FATAL, UNSTARTED),
    *(Outcome(Kind.SNOOZE, delay=30), Outcome(Kind.CRASH, "Crash", "Died.")),
]


class World:
    def __init__(self, seed, later):
        self.random, self.later = random.Random(seed), later
        self.kinds = self.random.sample(KINDS, 3)
        self.running = []
        self.callbacks = {}
        # Batches that have lost a member's row, and so cannot be counted afresh.
        self.thinned = set()

    def call(self):
        delay = self.random.choice([None, None, None, 40])
        options = self.random.choice(self.kinds).using(run_after=delay, priority=self.few() - 1)
        return options.prepare(key=self.random.randrange(2))

    def few(self):
        return self.random.randint(1, 3)

    def chain(self):
        return chain(self.call() for _ in range(self.few() + 1))

    def some(self):
        ids = list(Job.objects.order_by("pk").values_list("pk", flat=True))[-15:]
        return Job.objects.filter(pk__in=self.random.sample(ids, min(self.few(), len(ids))))

    def do_enqueue(self):
        enqueue_many(self.call() for _ in range(self.few()))

    def do_chain(self):
        self.chain().enqueue()

    def do_batch(self):
        members = [self.random.choice([self.call, self.chain])() for _ in range(self.few())]
        callbacks = {name: jobs.callback.prepare(name) for name in ("then", "catch", "finally_")}
        batch(members, allow_failures=self.few() == 1, **callbacks).enqueue()

    def do_start(self):
        self.running += start(self.few() * 2)

    def do_end(self):
        self.random.shuffle(self.running)
        count = self.few()
        end(self.running[:count], self.random.choice(OUTCOMES))
        del self.running[:count]

    def do_wait(self):
        self.later(25)
        promote.promote_due()

    def do_control(self):
        getattr(self.some(), self.random.choice(["cancel", "retry", "retry", "run_now"]))()

    def do_delete(self):
        doomed = self.some()
        self.thinned |= set(doomed.values_list("batch", flat=True))
        doomed.delete()

    def do_control_batch(self):
        if last := Batch.objects.order_by("pk").last():
            self.random.choice([last.cancel, last.retry])()

    def step(self):
        actions = [getattr(self, name) for name in dir(self) if name.startswith("do_")]
        self.random.choice(actions + [self.do_start, self.do_end] * 3)()

    def drain(self):
        end(self.running)
        idle = 0
        while idle < 2:
            self.later(3000)
            end(running := start())
            idle = 0 if running else idle + 1

    def check(self):
        rows = list(Job.objects.order_by("pk").defer("last_error"))
        ready = [row for row in rows if row.state in ("queued", "running")]
        under_way = [r for r in rows if r in ready or (r.started_at and r.state not in ENDED)]
        keys = Counter(r.key_hash for r in under_way if r.key_hash and r.name != jobs.once.name)
        assert max(keys.values(), default=0) <= 1
        limits = {kind.name: kind.options.limit for kind in KINDS}
        # A job that has run for longer than its rate's period no longer counts against it.
        long_ago = clock.after(-jobs.metered.options.limit.period)
        running = [row for row in ready if row.state == "running"]
        places = Counter(
            r.limit_hash for r in running if r.started_at >= long_ago or r.name != jobs.metered.name
        )
        for row in running:
            if limit := limits.get(row.name):
                assert places[row.limit_hash] <= (limit.concurrency or limit.starts)

        members = defaultdict(list)
        for row in rows:
            assert (row.state in ENDED) == (row.finished_at is not None)
            if row.name == jobs.callback.name:
                assert self.callbacks.setdefault((row.batch_id, *row.args), row.pk) == row.pk
            else:
                members[row.batch_id, row.chain_id or row.pk].append(row)
        truth = defaultdict(Counter)
        for (batch_id, _), links in members.items():
            first, *rest = [row for row in links if row.state != "done"] or links[-1:]
            assert all(row.chain_index <= first.chain_index for row in links if row.started_at)
            assert all(row.state in ("blocked", "cancelled") for row in rest)
            truth[batch_id][first.state if first.state in ENDED else "pending"] += 1
        for row in Batch.objects.all():
            self.check_batch(row, truth[row.pk])

    def check_batch(self, row, truth):
        told = Counter(done=row.done, failed=row.failed, cancelled=row.cancelled)
        told["pending"] = row.pending
        assert min(told.values()) >= 0 and row.pending == truth["pending"]
        assert told == truth or row.pk in self.thinned
        assert bool(row.finished_at) == (not row.pending)
        assert ((row.pk, "then") in self.callbacks) == (row.done == row.total)
        assert (row.pk, "catch") in self.callbacks or not row.failed
        assert (row.pk, "finally_") in self.callbacks or row.pending


@pytest.mark.parametrize("seed", range(8))
def test_nothing_is_stuck_no_key_is_shared_and_the_counts_are_true(db, later, seed):
    world = World(seed, later)
    for _ in range(60):
        world.step()
        world.check()
    world.drain()
    world.check()
    assert list(Job.objects.exclude(state__in=ENDED).values()) == []
