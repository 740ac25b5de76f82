"""Inside a child process: threads that take jobs from the supervisor and run them."""

from __future__ import annotations

import asyncio
import contextvars
import ctypes
import multiprocessing
import os
import signal
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import count, repeat
from queue import SimpleQueue
from time import monotonic_ns
from typing import Any

from asgiref.sync import SyncToAsync
from django.core.cache import caches

from django_jobs.engine import execute
from django_jobs.engine.liveness import CHILD_WATCHDOG_AFTER, WATCHDOG_EVERY, needs_contact
from django_jobs.engine.running_job import RunningJob
from django_jobs.exceptions import Stopped
from django_jobs.store.claims import ClaimedJob
from django_jobs.store.outcomes import DONE, Outcome
from django_jobs.worker.child.connections import Connections
from django_jobs.worker.child.lifetime import IS_POSIX, die
from django_jobs.worker.shared_memory import LATE, SharedMemory

_loop_lock = threading.Lock()


class ChildJob(RunningJob):
    shared: SharedMemory
    slot: int
    thread_id: int
    databases: Connections

    def progress(self, done: int, total: int) -> None:
        super().progress(done, total)
        self.shared.done[self.slot], self.shared.total[self.slot] = int(done), int(total) + 1

    def met_outage(self, error: BaseException) -> bool:
        return self.databases.explain(error)

    def before_async(self) -> None:
        super().before_async()
        # As under ASGI: the coroutine runs on the shared loop, and its ORM calls in this thread.
        with _loop_lock:
            SyncToAsync.threadlocal.main_event_loop = _shared_loop()
        SyncToAsync.threadlocal.main_event_loop_pid = os.getpid()


class Child:
    def __init__(self, memory: Any, inbox: Any, outbox: Any) -> None:
        self.shared = SharedMemory(memory)
        self.inbox, self.outbox = inbox, outbox
        self.sending = threading.Lock()
        self.waiting: SimpleQueue[tuple[int, int, int, tuple[Any, ...]] | None] = SimpleQueue()
        self.running: dict[int, ChildJob] = {}
        # After an exception has been thrown into a job, this process starts no other.
        self.tainted = False

    def serve(self, threads: int) -> None:
        if IS_POSIX:
            signal.signal(signal.SIGUSR1, self._interrupt_main_thread)
        for target in (self._listen, self._watch, *[self._work] * (threads - 1)):
            threading.Thread(target=_vital, args=[target], daemon=True).start()
        # The main thread is the one in which a signal can interrupt a blocking call.
        _vital(self._work)

    def _work(self) -> None:
        started, ended, waiting = self.shared.started, self.shared.ended, self.waiting
        thread_id, databases = threading.get_ident(), Connections()
        # Made here, or each job's copy of the context would open its own cache connections.
        caches.all()
        clean = contextvars.copy_context()
        self._send(None)
        while item := waiting.get():
            slot, claim, start_by, claimed = item
            # Noted before the clock is read: the supervisor takes back only what is not noted.
            started[slot] = monotonic_ns()
            job = ChildJob(tuple.__new__(ClaimedJob, claimed), claim)
            job.shared, job.slot = self.shared, slot
            job.thread_id, job.databases = thread_id, databases
            self.running[slot] = job
            if job.started > start_by or self.tainted:
                del self.running[slot]
                ended[slot] = LATE
            else:
                outcome = clean.copy().run(execute.run, job)
                del self.running[slot]
                databases.tidy(job.claimed.name)
                if outcome is DONE:
                    ended[slot] = monotonic_ns()
                else:
                    self._send((slot, monotonic_ns(), outcome))
            if waiting.empty():
                self._send(None)
        waiting.put(None)

    def _send(self, message: object) -> None:
        """An outcome, or None to say that a thread is free."""
        with self.sending:
            self.outbox.send(message)

    def _listen(self) -> None:
        while True:
            try:
                match self.inbox.recv():
                    case ("run", first_slot, claim, start_by, claimed_jobs):
                        for item in zip(
                            count(first_slot), repeat(claim), repeat(start_by), claimed_jobs
                        ):
                            self.waiting.put(item)
                    case ("stop", slot, reason):
                        self._stop(slot, reason)
                    case _:
                        self.waiting.put(None)
            except (EOFError, OSError):
                die()

    def _stop(self, slot: int, reason: Outcome) -> None:
        self.tainted = True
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
        """Stand in for a supervisor that is dead or frozen."""
        parent = multiprocessing.parent_process()
        while parent and parent.is_alive():
            parent.join(WATCHDOG_EVERY)
            silence = (monotonic_ns() - self.shared.heartbeat[0]) / 1e9
            claimed_jobs = [job.claimed for job in list(self.running.values())]
            if silence > CHILD_WATCHDOG_AFTER and any(map(needs_contact, claimed_jobs)):
                break
        die()


def _vital(target: Callable[[], None]) -> None:
    """A child that has lost a thread would hold that thread's job for good, so it dies."""
    try:
        target()
    except BaseException:
        traceback.print_exc()
        os._exit(1)


@cache
def _shared_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()

    def run() -> None:
        while True:
            # A job can stop the loop, also by calling sys.exit() in a task.
            with suppress(SystemExit, KeyboardInterrupt):
                loop.run_forever()

    threading.Thread(target=_vital, args=[run], name="event loop", daemon=True).start()
    return loop
