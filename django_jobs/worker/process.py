"""A child process as the operating system sees it: starting it, talking to it and killing it."""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

import psutil

from django_jobs.store.outcomes import Outcome
from django_jobs.utils.text import printable
from django_jobs.worker import shared_memory
from django_jobs.worker.child import bootstrap
from django_jobs.worker.child.lifetime import IS_POSIX

_spawn = multiprocessing.get_context("spawn")


class Process:
    """Each pipe has a thread of its own, so a stuck child blocks nobody else."""

    def __init__(self, setup: bootstrap.Setup, threads: int, on_free: Callable[[], None]) -> None:
        memory = shared_memory.allocate(threads)
        self.shared = shared_memory.SharedMemory(memory)
        self.outcomes: dict[int, Outcome] = {}
        self.is_ready = False
        self._on_free = on_free
        self._outgoing: SimpleQueue[Any] = SimpleQueue()

        their_inbox, outbox = _spawn.Pipe(duplex=False)
        inbox, their_outbox = _spawn.Pipe(duplex=False)
        self._stacks, their_stacks = _spawn.Pipe(duplex=False)
        theirs = (their_inbox, their_outbox, their_stacks)
        self._process = _spawn.Process(
            target=bootstrap.main, args=(setup, threads, memory, *theirs)
        )
        self._process.start()
        for end in theirs:
            end.close()
        self.pid = self._process.pid or 0
        self._reader = threading.Thread(target=self._read, args=[inbox], daemon=True)
        self._reader.start()
        threading.Thread(target=self._write, args=[outbox], daemon=True).start()

    def send(self, *message: object) -> None:
        self._outgoing.put(message)

    def is_alive(self) -> bool:
        return self._process.is_alive()

    def wait(self, seconds: float) -> None:
        self._process.join(max(seconds, 0))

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
        # First, since a subprocess that has left the group can only be traced through its parent.
        subprocesses = self.subprocesses()
        self._process.kill()
        _kill(subprocesses)

    def bury(self) -> tuple[str, str]:
        """Once it is dead: clear away what it left, and return how it died and where it was."""
        stacks = b""
        if IS_POSIX:
            with suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)
            if self._stacks.poll():
                stacks = os.read(self._stacks.fileno(), 2**16)
        self._process.join()
        self._reader.join(1)
        self._outgoing.put(None)
        self._stacks.close()
        code = self._process.exitcode or 0
        self._process.close()
        return _describe_exit(code), printable(stacks.decode(errors="replace"), 20_000)

    def _read(self, inbox: Any) -> None:
        with suppress(EOFError, OSError), inbox:
            while True:
                if message := inbox.recv():
                    slot, ended, self.outcomes[message[0]] = message
                    self.shared.ended[slot] = ended
                else:
                    self.is_ready = True
                    self._on_free()

    def _write(self, outbox: Any) -> None:
        with suppress(OSError), outbox:
            while message := self._outgoing.get():
                outbox.send(message)


def _is_running(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def _kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def _describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
    hint = ", which often means that memory ran out" if name == "SIGKILL" else ""
    return f"was killed by {name}{hint}"
