"""Workers, and the things that go wrong with them."""

import math
import signal
import threading
import time
from collections import Counter
from contextlib import suppress

import psutil

from django_jobs.engine.liveness import DEAD_AFTER

# In every 25 faults.
TO_WORKERS = {
    "kill_child": 8,
    "freeze_child": 3,
    "kill_supervisor": 2,
    "freeze_supervisor": 2,
    "kill_worker": 2,
    "freeze_worker": 2,
    "freeze_worker_until_given_up": 1,
    "terminate_worker": 1,
}
TO_DATABASE = {"crash_database": 2, "restart_database": 1, "freeze_database": 1}


class Storm:
    def __init__(self, dice, start_worker, workers, database):
        self.dice, self.start_worker, self.database = dice, start_worker, database
        self.workers = [start_worker(number) for number in range(workers)]
        self.everyone = list(self.workers)
        self.dealt, self.thaws = Counter(), []
        # The pids of workers that were given up for dead while frozen, and when.
        self.long_freezes = []

    def faults(self, count):
        """Each kind once, and then in their proportions."""
        weights = TO_WORKERS | (TO_DATABASE if self.database else {})
        deck = list(Counter(weights).elements())
        faults = [*weights, *deck * math.ceil(count / len(deck))][:count]
        self.dice.shuffle(faults)
        return faults

    def deal(self, fault, busy_pid):
        """Where it can, the fault hits the process that has just been seen running a job."""
        self.dice.shuffle(order := list(range(len(self.workers))))
        children = [
            (number, child)
            for number in order
            for child in self.workers[number].children()
            if is_job_process(child)
        ]
        if not children:
            return False
        self.number, self.child = min(children, key=lambda pair: pair[1].pid != busy_pid)
        self.worker = self.workers[self.number]
        getattr(self, fault)()
        self.dealt[fault] += 1
        return True

    def calm(self):
        for timer in self.thaws:
            timer.join()

    def kill_child(self):
        send([self.child], signal.SIGKILL)

    def freeze_child(self):
        self._freeze([self.child], self.dice.uniform(0.3, 3))

    def kill_supervisor(self):
        self.worker.signal(signal.SIGKILL)
        self._replace()

    def freeze_supervisor(self):
        self._freeze([psutil.Process(self.worker.pid)], self.dice.uniform(0.3, 3))

    def kill_worker(self):
        self.worker.kill()
        self._replace()

    def freeze_worker(self):
        self._freeze(self._whole_worker(), self.dice.uniform(0.3, 3))

    def freeze_worker_until_given_up(self):
        """Another takes its place, and it shuts down once it has woken and seen the damage."""
        processes, seconds, now = self._whole_worker(), DEAD_AFTER + 4, time.monotonic()
        self._freeze(processes, seconds)
        self._later(seconds + 2, processes[:1], signal.SIGTERM)
        self.long_freezes.append(({process.pid for process in processes}, now, now + seconds + 1))
        self._replace()

    def terminate_worker(self):
        self.worker.signal(signal.SIGTERM, group=True)
        self._replace()

    def crash_database(self):
        self.database.crash()
        time.sleep(self.dice.uniform(0, 1))
        self.database.start()

    def restart_database(self):
        self.database.restart()

    def freeze_database(self):
        self.database.freeze()
        time.sleep(self.dice.uniform(0.3, 2))
        self.database.thaw()

    def _whole_worker(self):
        return [psutil.Process(self.worker.pid), *self.worker.children()]

    def _replace(self):
        self.workers[self.number] = self.start_worker(self.number)
        self.everyone.append(self.workers[self.number])

    def _freeze(self, processes, seconds):
        send(processes, signal.SIGSTOP)
        self._later(seconds, processes, signal.SIGCONT)

    def _later(self, seconds, processes, number):
        self.thaws.append(timer := threading.Timer(seconds, send, [processes, number]))
        timer.daemon = True
        timer.start()


def is_job_process(process):
    with suppress(psutil.Error):
        return "DJANGO_JOBS_CHILD" in process.environ()
    return False


def send(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
