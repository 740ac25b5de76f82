"""`current_job()` inside a child process."""

import asyncio
import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from time import monotonic_ns

from asgiref.sync import SyncToAsync

from django_jobs.engine.running_job import RunningJob
from django_jobs.worker.child.connections import Connections
from django_jobs.worker.child.lifetime import start_vital
from django_jobs.worker.shared_memory import SECOND, SharedMemory

_loop_lock = threading.Lock()


class ChildJob(RunningJob):
    shared: SharedMemory
    slot: int
    # It must start by this time or not at all.
    start_by: int
    # If it is reserved, the ids of the jobs whose starts are marked together with its own.
    start_set: Sequence[int]
    # Set by the thread that takes it.
    thread_id: int
    databases: Connections

    @property
    def should_yield(self) -> bool:
        return bool(self.shared.is_draining[0])

    def set_timeout(self, seconds: float | None) -> None:
        # In this order, the supervisor never holds the old start against a new, shorter timeout.
        self.shared.timed_from[self.slot] = monotonic_ns()
        self.shared.timeout[self.slot] = min(int((seconds or 0) * SECOND), 2**62)

    def progress(self, done: int, total: int) -> None:
        super().progress(done, total)
        self.shared.done[self.slot], self.shared.total[self.slot] = int(done), int(total) + 1

    def met_outage(self, error: BaseException) -> bool:
        return self.databases.explain(error, self.started)

    def before_async(self) -> None:
        super().before_async()
        # As under ASGI: the coroutine runs on the shared loop, and its ORM calls in this thread.
        with _loop_lock:
            SyncToAsync.threadlocal.main_event_loop = _shared_loop()
        SyncToAsync.threadlocal.main_event_loop_pid = os.getpid()


@cache
def _shared_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()

    def run() -> None:
        while True:
            # A job can stop the loop, also by calling sys.exit() in a task.
            with suppress(SystemExit, KeyboardInterrupt):
                loop.run_forever()

    start_vital(run)
    return loop
