"""Inside a child process: threads that take jobs from the supervisor and run them.

One thread receives the supervisor's messages, and another stands in for it if it freezes. The rest
run jobs, the main thread among them. A job that returns None only writes to shared memory, so a
run of quick jobs makes no system call.
"""

import asyncio
import contextvars
import ctypes
import logging
import signal
import threading
import time
from contextlib import suppress
from itertools import count, repeat
from queue import Empty, SimpleQueue
from time import monotonic_ns

from django.core.cache import caches

from django_jobs import logs
from django_jobs.api import registry
from django_jobs.engine import execute
from django_jobs.engine.liveness import CHILD_WATCHDOG_AFTER, WATCHDOG_EVERY, needs_contact
from django_jobs.exceptions import Stopped
from django_jobs.store.outcomes import DONE, Outcome
from django_jobs.worker import columns
from django_jobs.worker.channel import READY, Parent
from django_jobs.worker.child.connections import Connections
from django_jobs.worker.child.job import ChildJob
from django_jobs.worker.child.leftovers import Leftovers
from django_jobs.worker.child.lifetime import IS_POSIX, die, run_vital, start_vital
from django_jobs.worker.child.marks import StartMarks
from django_jobs.worker.shared_memory import LATE, SECOND, SharedMemory

logger = logging.getLogger("django_jobs")

# Seconds between a thread's attempts to connect, while the database refuses it.
RECONNECT_EVERY = 0.5


class Child:
    def __init__(self, supervisor: Parent, shared: SharedMemory) -> None:
        self.supervisor, self.shared = supervisor, shared
        # None tells the threads to exit.
        self.waiting: SimpleQueue[ChildJob | None] = SimpleQueue()
        self.running: dict[int, ChildJob] = {}
        # After a job has been stopped or has spoiled it, this process starts no other.
        self.is_tainted = self.is_exiting = False
        # By name, whether a job must not start before its thread has a connection.
        self._connects_first: dict[str, bool] = {}
        # The names of the jobs that have ever used the queue's database here.
        self._queriers: set[str] = set()
        self._counting = threading.Lock()
        self._threads = 0

    def serve(self, threads: int) -> None:
        if IS_POSIX:
            signal.signal(signal.SIGUSR1, self._interrupt_main_thread)
        execute.start()
        # Each thread needs these. If they raise, the child must not have passed for loaded.
        caches.all()
        self._threads, self._leftovers = threads, Leftovers()
        self.supervisor.send(READY)
        for target in (self._listen, self._watch, *[self._work] * (threads - 1)):
            start_vital(target)
        # The main thread is the one in which a signal can interrupt a blocking call.
        run_vital(self._work)

    def _work(self) -> None:
        shared, waiting, leftovers = self.shared, self.waiting, self._leftovers
        started, ended = shared.started, shared.ended
        is_paused, disconnected = shared.is_paused, shared.disconnected
        thread_id = threading.get_ident()
        databases = Connections(shared, lambda: self.supervisor.send("doubt"))
        marks = StartMarks(databases)
        # Made here, or each job's copy of the context would open its own cache connections.
        caches.all()
        clean = contextvars.copy_context()
        while job := (self._await_job(databases) if waiting.empty() else waiting.get()):
            slot, name = job.slot, job.claimed.name
            may_start = not job.start_set or marks.allow(job)
            connects_first = disconnected[0] or self._connects_first.get(name, True)
            if job.start_set and databases.is_connected:
                # The mark has tried this connection a moment ago.
                connects_first = False
            if not may_start or (connects_first and not self._connect_for(name, databases)):
                ended[slot] = LATE
                if databases.refusal:
                    self._await_database(databases)
                continue
            # Noted before the clock is read: the supervisor takes back only what is not noted.
            started[slot] = monotonic_ns()
            job.started, job.thread_id, job.databases = monotonic_ns(), thread_id, databases
            self.running[slot] = job
            if job.started > job.start_by or self.is_tainted or is_paused[0]:
                del self.running[slot]
                ended[slot] = LATE
                continue
            outcome = clean.copy().run(execute.run, job)
            del self.running[slot]
            now = monotonic_ns()
            if outcome is not DONE or leftovers.are_possible(name, now - job.started):
                self._clean_up_after(job)
            if databases.tidy(job, now):
                if name not in self._queriers:
                    self._note_querier(name)
            elif connects_first and self._connects_first.get(name) and name not in self._queriers:
                self._connects_first[name] = False
                databases.disconnect()
            if outcome is DONE:
                ended[slot] = now
            else:
                self.supervisor.send(("outcome", slot, now, outcome))
                if databases.refusal:
                    self._await_database(databases)
        waiting.put(None)

    def _await_job(self, databases: Connections) -> ChildJob | None:
        self.supervisor.send("free")
        while True:
            with suppress(Empty):
                return self.waiting.get(timeout=1)
            databases.close_stale()

    def _connect_for(self, name: str, databases: Connections) -> bool:
        """Connect ahead where a refusal is likely, or would cost the job its only attempt."""
        if name not in self._connects_first:
            self._connects_first[name] = registry.has_one_attempt(name)
        is_needed = self.shared.disconnected[0] or self._connects_first[name]
        return not is_needed or databases.connect()

    def _note_querier(self, name: str) -> None:
        """A job that has queried once may do so again, however many of its runs do not."""
        self._queriers.add(name)
        self.supervisor.send(("querier", name))
        self._connects_first[name] = registry.has_one_attempt(name)

    def _await_database(self, databases: Connections) -> None:
        """Take no job until the database gives this thread a connection."""
        self.supervisor.send(("disconnected", databases.refusal))
        with self._counting:
            self.shared.disconnected[0] += 1
        while not self.is_exiting:
            with suppress(Empty):
                while self.shared.disconnected[0] == self._threads:
                    if not (job := self.waiting.get_nowait()):
                        self.waiting.put(None)
                        break
                    self.shared.ended[job.slot] = LATE
            time.sleep(RECONNECT_EVERY)
            if databases.connect():
                break
        with self._counting:
            self.shared.disconnected[0] -= 1

    def _clean_up_after(self, job: ChildJob) -> None:
        if asyncio._get_running_loop():
            # As Playwright's sync API leaves it. Django would refuse every query in this thread.
            asyncio._set_running_loop(None)
            self._spoil(job, "left an event loop running")
        if not self.running:
            if not self._leftovers.streams.restore():
                self._spoil(job, "closed or reopened a standard stream")
            self._leftovers.undo(job.claimed.name)

    def _spoil(self, job: ChildJob, deed: str) -> None:
        message = "%s %s, so its process is replaced."
        logger.warning(message, job.name, deed, extra=logs.about_running(job))
        self.is_tainted = True
        self.supervisor.send("spoiled")

    def _listen(self) -> None:
        while message := self.supervisor.receive():
            match message:
                case ("run", first_slot, claim, start_by, packed, sets):
                    jobs = zip(count(first_slot), columns.unpack(packed), sets or repeat(()))
                    for slot, claimed, start_set in jobs:
                        job = ChildJob(claimed, claim)
                        job.shared, job.slot = self.shared, slot
                        job.start_by, job.start_set = start_by, start_set
                        self.waiting.put(job)
                case ("stop", slot, reason):
                    self._stop(slot, reason)
                case _:
                    self.is_exiting = True
                    self.waiting.put(None)
        die()

    def _stop(self, slot: int, reason: Outcome) -> None:
        self.is_tainted = True
        if not (job := self.running.get(slot)):
            return
        job.stop_reason = reason
        job.databases.cancel_queries()
        if job.is_over:
            return
        if job.task:
            job.task.get_loop().call_soon_threadsafe(job.task.cancel)
        elif IS_POSIX and job.thread_id == threading.main_thread().ident:
            signal.pthread_kill(job.thread_id, signal.SIGUSR1)
        else:
            thread_id = ctypes.c_ulong(job.thread_id)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread_id, ctypes.py_object(Stopped))

    def _interrupt_main_thread(self, *_: object) -> None:
        for job in list(self.running.values()):
            if job.stop_reason and not job.is_over and job.thread_id == threading.get_ident():
                raise Stopped(job.stop_reason.error)

    def _watch(self) -> None:
        """If the supervisor is frozen, give up keys and limits before others are given them."""
        while True:
            time.sleep(WATCHDOG_EVERY)
            silence = (monotonic_ns() - self.shared.heartbeat[0]) / SECOND
            claimed_jobs = [job.claimed for job in list(self.running.values())]
            if silence > CHILD_WATCHDOG_AFTER and any(map(needs_contact, claimed_jobs)):
                die()
