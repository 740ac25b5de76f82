"""Workers, and the things that go wrong with them."""

import math
import signal
import threading
import time
from collections import Counter
from contextlib import closing, suppress

import psutil
from django.db import Error, connection

from django_jobs.db import clock
from django_jobs.engine import liveness
from django_jobs.engine.liveness import DEAD_AFTER
from django_jobs.models import Worker
from tests.apps.worker import jobs, mischief
from tests.apps.worker.stage import directory
from tests.support import wait_for

# How often each comes, compared with the others.
TO_WORKERS = {
    "kill_child": 8,
    "freeze_child": 3,
    "kill_supervisor": 2,
    "freeze_supervisor": 2,
    "kill_worker": 2,
    "freeze_worker": 2,
    "freeze_worker_until_given_up": 1,
    "terminate_worker": 1,
    "stall_log": 1,
    "restart_workers": 1,
    "enqueue_killer": 1,
}
TO_DATABASE = {"crash_database": 2, "restart_database": 1, "freeze_database": 1}
TO_DATABASE |= {"fill_connection_limit": 1}
TO_PAIR = {"switch_over": 1}


class Storm:
    def __init__(self, dice, start_worker, workers, database=None, account=None, pair=None):
        """`database` is a server, `account` the workers' user on it, and `pair` adds a standby."""
        self.dice, self.start_worker = dice, start_worker
        self.database, self.account, self.pair = database, account, pair
        self.killers = []
        self.workers = [start_worker(number) for number in range(workers)]
        self.everyone = list(self.workers)
        self.dealt, self.thaws = Counter(), []
        # The pids of workers that were given up for dead while frozen, and when.
        self.long_freezes = []

    def faults(self, count):
        """Each kind once, and then in their proportions."""
        weights = TO_WORKERS | (TO_DATABASE if self.database else {})
        weights |= TO_PAIR if self.pair else {}
        deck = list(Counter(weights).elements())
        faults = [*weights, *deck * math.ceil(count / len(deck))][:count]
        self.dice.shuffle(faults)
        return faults

    def deal(self, fault, busy_pid):
        """Where it can, the fault hits the process that has just been seen running a job."""
        self.revive()
        self.dice.shuffle(order := list(range(len(self.workers))))
        children = [
            (number, child)
            for number in order
            for child in self.workers[number].children(recursive=True)
            if is_job_process(child)
        ]
        if not children:
            return False
        self.number, self.child = min(children, key=lambda pair: pair[1].pid != busy_pid)
        self.worker = self.workers[self.number]
        # After a restart, the supervisor is no longer the process that was started.
        self.supervisor = parent_of(self.child)
        if not self.supervisor:
            return False
        getattr(self, fault)()
        self.dealt[fault] += 1
        return True

    def revive(self):
        """Replace the workers that a job has killed, as a process manager would.

        Their heartbeats are put back in time, or each of a killer's attempts would take 20 s.
        """
        for number, worker in enumerate(self.workers):
            if not worker.alive:
                self.number = number
                self._replace()
        with suppress(Error), closing(connection):
            for marker in directory().glob("killed *"):
                if not jobs.is_running(pid := int(marker.name.split()[1])):
                    dead = Worker.objects.filter(name__endswith=f":{pid}")
                    dead.update(heartbeat_at=clock.after(-DEAD_AFTER))
                    marker.unlink()

    def calm(self):
        for timer in self.thaws:
            timer.join()

    def kill_child(self):
        send([self.child], signal.SIGKILL)

    def freeze_child(self):
        self._freeze([self.child], self.dice.uniform(0.3, 3))

    def kill_supervisor(self):
        self.worker.children(recursive=True)
        send([self.supervisor], signal.SIGKILL)

    def freeze_supervisor(self):
        self._freeze([self.supervisor], self.dice.uniform(0.3, 3))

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

    def stall_log(self):
        self.worker.is_reading.clear()
        self.thaws.append(
            timer := threading.Timer(self.dice.uniform(3, 8), self.worker.is_reading.set)
        )
        timer.start()

    def restart_workers(self):
        insist(liveness.request_restart)

    def enqueue_killer(self):
        self.killers.append(insist(mischief.kill_the_worker.enqueue))

    def fill_connection_limit(self):
        """Connections that are open stay so, but no process that starts can make one."""
        self.account.limit_connections(1)
        self.kill_child()
        time.sleep(self.dice.uniform(2, 4))
        self.account.limit_connections(None)

    def switch_over(self):
        self.pair.switch_over()
        self.database = self.pair.primary
        connection.close()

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
        return [psutil.Process(self.worker.pid), *self.worker.children(recursive=True)]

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


def insist(action):
    """Do it as soon as the database lets us."""
    results = []

    def attempt():
        with suppress(Error), closing(connection):
            results.append(action())
        return results

    return wait_for(attempt)[0]


def parent_of(process):
    with suppress(psutil.Error):
        return process.parent()
    return None


def is_job_process(process):
    with suppress(psutil.Error):
        return "DJANGO_JOBS_CHILD" in process.environ()
    return False


def send(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
