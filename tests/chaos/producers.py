"""Threads that enqueue rounds of every kind of job, and keep trying through outages."""

import random
import threading
import time
from collections import Counter
from contextlib import suppress
from queue import SimpleQueue

from django.db import Error, connection, transaction

from django_jobs import batch, chain, enqueue_many
from tests.apps.worker import chaos
from tests.apps.worker.models import Tally

COUNTERS = [f"counter {number}" for number in range(10)]
WORKFLOWS = 4


class Producer(threading.Thread):
    def __init__(self, name, seed, round_size):
        super().__init__(name=name, daemon=True)
        self.seed, self.round_size = seed, round_size
        self.orders = SimpleQueue()
        # What it has committed: jobs by name, and the newest number for each unique key.
        self.enqueued, self.newest = Counter(), {}

    def run(self):
        for number in iter(self.orders.get, None):
            while not self.try_round(number):
                with suppress(Error):
                    connection.close()
                time.sleep(0.2)
        connection.close()

    def try_round(self, number):
        dice, marker = random.Random(f"{self.seed} {number}"), f"round {number}"
        calls, links, members = self.plan(dice, number)
        try:
            # A commit whose answer was lost has left its marker.
            if not Tally.objects.filter(name=marker).exists():
                with transaction.atomic():
                    Tally.objects.create(name=marker)
                    with transaction.atomic():
                        chaos.increment.enqueue("rolled back")
                        transaction.set_rollback(True)
                    enqueue_many(calls)
                    callback = chaos.after_batch.prepare()
                    batch([chain(*links), *members], then=callback, finally_=callback).enqueue()
                    self.start_workflows(dice)
        except Error:
            return False
        self.enqueued.update(call.name for call in [*calls, *links, *members])
        self.enqueued[chaos.after_batch.name] += 2
        self.enqueued.update([chaos.workflow.name, chaos.send_signal.name] * WORKFLOWS)
        self.enqueued[chaos.child.name] += WORKFLOWS * chaos.CHILDREN
        return True

    def start_workflows(self, dice):
        for number in range(WORKFLOWS):
            row = chaos.workflow.enqueue(number)
            row.signal("go", "early")
            chaos.send_signal.using(run_after=dice.uniform(0, 3)).enqueue(row.pk)

    def plan(self, dice, number):
        def plain():
            return chaos.plain.prepare(dice.choices([0, 0.01, 0.3], [950, 45, 5])[0])

        def increment():
            return chaos.increment.prepare(dice.choice(COUNTERS))

        calls = []
        for position in range(number * self.round_size, (number + 1) * self.round_size):
            # Each producer has keys of its own, since commits of two have no order.
            key = f"{self.name} {dice.randrange(8)}"
            kinds = ["plain", "atomic", "ordered", "unique", "limited"]
            match dice.choices(kinds, [71, 20, 3, 3, 3])[0]:
                case "plain":
                    calls.append(plain())
                case "atomic":
                    calls.append(increment())
                case "ordered":
                    calls.append(chaos.ordered.prepare(key, position))
                case "unique":
                    calls.append(chaos.unique.prepare(key, position))
                    self.newest[key] = position
                case "limited":
                    calls.append(chaos.limited.prepare(dice.randrange(2)))
        links = [chaos.link.prepare(number, index) for index in range(3)]
        return calls, links, [make() for make in (plain, increment) for _ in range(5)]
