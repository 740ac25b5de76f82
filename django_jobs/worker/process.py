"""A child process as the operating system sees it: its messages, its subprocesses and its end."""

import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import psutil

from django_jobs.store.outcomes import Outcome
from django_jobs.utils.text import printable
from django_jobs.worker.channel import CHILD, Subprocess
from django_jobs.worker.child.lifetime import IS_POSIX
from django_jobs.worker.entry import Command
from django_jobs.worker.plan import Plan
from django_jobs.worker.shared_memory import SharedMemory


class Callbacks(NamedTuple):
    """What a child's messages set off. They are called from the thread that reads its pipe."""

    # A thread of the child has nothing to do.
    on_free: Callable[[], None]
    # The child has sent an outcome, which is now in the supervisor's memory.
    on_outcome: Callable[[Outcome], None]
    # A job has met a database error, and the child waits to hear whether that was an outage.
    on_doubt: Callable[[], None]
    # A job of this name has used the queue's database, for the first time in this child.
    on_querier: Callable[[str], None]


class Process(Subprocess):
    def __init__(
        self, command: Command, plan: Plan, threads: int, callbacks: Callbacks, holds_errors: bool
    ) -> None:
        self.shared = SharedMemory.create(threads)
        # By slot. A job that has simply returned None sends no outcome.
        self.outcomes: dict[int, Outcome] = {}
        # A job has left it unfit for others.
        self.is_spoiled = False
        # Why a thread of the child last failed to connect to the database.
        self.connection_error = ""
        self._callbacks = callbacks

        self._stacks, their_stacks = multiprocessing.Pipe(duplex=False)
        files = {}
        if self.shared.file is not None:
            files = {"memory": self.shared.file, "stacks": their_stacks.fileno()}
        try:
            super().__init__(command, CHILD, self._handle, files, holds_errors)
        finally:
            their_stacks.close()
            self.shared.close_file()
        self.send(plan, threads, self.shared.name)

    def memory(self) -> int:
        with suppress(psutil.Error):
            return psutil.Process(self.pid).memory_info().rss
        return 0

    def subprocesses(self) -> list[psutil.Process]:
        """Its descendants, and those in its group whose parent is gone."""
        found = []
        with suppress(psutil.Error):
            found = psutil.Process(self.pid).children(recursive=True)
        for pid in psutil.pids() if IS_POSIX else ():
            with suppress(OSError, psutil.Error):
                if pid != self.pid and os.getpgid(pid) == self.pid:
                    found.append(psutil.Process(pid))
        return [process for process in found if _is_running(process)]

    def kill_subprocesses(self) -> None:
        _kill(self.subprocesses())

    def kill(self, ask_for_stacks: bool = False) -> None:
        if ask_for_stacks and IS_POSIX and self.is_alive():
            os.kill(self.pid, signal.SIGUSR2)
            if self._stacks.poll(0.2):
                time.sleep(0.02)
        # Listed first, since one that has left the group can only be traced through its parent.
        subprocesses = self.subprocesses()
        self.popen.kill()
        _kill(subprocesses)

    def clean_up(self) -> tuple[str, str]:
        """Once it is dead: kill what it left running, and return how it died and its stacks."""
        stacks = b""
        if IS_POSIX:
            with suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)
            if self._stacks.poll():
                stacks = os.read(self._stacks.fileno(), 2**16)
        self._stacks.close()
        return self.close(), printable(stacks.decode(errors="replace"), 20_000)

    def _handle(self, message: Any) -> None:
        match message:
            case ("outcome", slot, ended, outcome):
                self._callbacks.on_outcome(outcome)
                self.outcomes[slot] = outcome
                self.shared.ended[slot] = ended
            case ("disconnected", error):
                self.connection_error = error
            case ("querier", name):
                self._callbacks.on_querier(name)
            case "doubt":
                self._callbacks.on_doubt()
            case "spoiled":
                self.is_spoiled = True
            case _:
                self._callbacks.on_free()


def _is_running(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def _kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
