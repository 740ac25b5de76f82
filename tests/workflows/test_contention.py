"""Users' transactions beside workers, on the databases that lock rows."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from django.db import OperationalError, connection, transaction

from django_jobs import batch, chain, enqueue_many
from django_jobs.db import connection as store_connection
from django_jobs.db.errors import is_lock_error
from django_jobs.models import Batch, Job
from django_jobs.store.outcomes import DONE
from tests.apps.keys import jobs
from tests.concurrency.support import FATAL, end, start, states
from tests.support import wait_for

pytestmark = [
    pytest.mark.only_db("postgresql", "mariadb", "mysql"),
    pytest.mark.django_db(transaction=True),
]


def on_own_connection(function, *args):
    try:
        return function(*args)
    finally:
        connection.close()


def like_a_worker(step, *args):
    """A worker gives way when it meets a lock, and comes back."""
    while True:
        try:
            return step(*args)
        except OperationalError as error:
            if not is_lock_error(error):
                raise


@contextmanager
def open_transaction(action):
    """Keep another transaction open after `action`, and roll it back."""
    has_acted, may_end = threading.Event(), threading.Event()

    def hold():
        with transaction.atomic():
            try:
                action()
            finally:
                has_acted.set()
            assert may_end.wait(20), "Somebody waited for this transaction."
            transaction.set_rollback(True)

    with ThreadPoolExecutor(1) as pool:
        holding = pool.submit(on_own_connection, hold)
        has_acted.wait()
        try:
            yield
        finally:
            may_end.set()
        holding.result()


def test_two_transactions_enqueue_one_key_and_the_first_rolls_back():
    with open_transaction(jobs.unique.enqueue):
        with transaction.atomic():
            row = jobs.unique.enqueue()
        assert start() == [row]


def test_a_cancel_that_is_rolled_back_holds_up_only_its_own_key(later):
    first, _ = jobs.ordered.enqueue(), jobs.ordered.enqueue()
    others = [jobs.ordered.enqueue(key=key) for key in range(2, 9) for _ in range(2)]
    with open_transaction(first.cancel):
        end(start())
        assert start() == others[1::2]
    later(1)
    assert start() == [first]


def test_batches_end_while_another_is_still_being_created():
    for _ in range(3):
        batch([jobs.plain.prepare()]).enqueue()
    with open_transaction(batch([jobs.plain.prepare()]).enqueue):
        end(start())
        assert list(Batch.objects.values_list("done", flat=True)) == [1, 1, 1]


def test_a_worker_does_not_wait_for_a_user_who_holds_a_later_link():
    *_, last = chain(jobs.plain.prepare() for _ in range(3)).enqueue()
    running = start()
    with open_transaction(last.cancel):
        assert end(running, FATAL).deferred
    end(running, FATAL)
    assert states() == ["failed", "cancelled", "cancelled"]


def test_no_deadlock_reaches_users_who_cancel_retry_and_delete_beside_workers():
    def links():
        return chain(kind.prepare() for kind in [jobs.plain, jobs.pair, jobs.ordered, jobs.plain])

    for _ in range(4):
        links().enqueue()
        batch([links(), links(), jobs.plain.prepare()], catch=jobs.plain.prepare()).enqueue()
    enqueue_many(jobs.unique.prepare(key=n % 2) for n in range(6))
    ids, users_are_done = list(Job.objects.values_list("pk", flat=True)), threading.Event()

    def user(seed):
        dice = random.Random(seed)
        for _ in range(40):
            with transaction.atomic():
                jobs.unique.enqueue()
                [control] = dice.choices(["cancel", "retry", "delete"], [20, 30, 1])
                getattr(Job.objects.filter(pk__in=dice.sample(ids, 6)), control)()

    def worker(seed, keeps_going):
        dice = random.Random(seed)
        store_connection.dedicate()
        while (running := like_a_worker(start, 3)) or keeps_going():
            outcome = dice.choice([DONE, FATAL, FATAL, FATAL])
            while like_a_worker(end, running, outcome).deferred:
                pass

    with ThreadPoolExecutor(5) as pool:
        working = [
            pool.submit(on_own_connection, worker, seed, lambda: not users_are_done.wait(0.01))
            for seed in range(2)
        ]
        try:
            for acting in [pool.submit(on_own_connection, user, seed) for seed in range(3)]:
                acting.result()
        finally:
            users_are_done.set()
        for future in working:
            future.result()

    def is_drained():
        end(start())
        return not Job.objects.filter(finished_at=None).exists()

    wait_for(is_drained)
    assert [row.pending for row in Batch.objects.all()] == [0] * 4
