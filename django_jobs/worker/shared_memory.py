"""The memory that a child shares with its supervisor.

A child notes here when each job starts and ends. That costs no system call, survives the child's
death, and can be read while the child is stuck.
"""

from __future__ import annotations

import multiprocessing
from typing import Any

# Slots are handed out a block at a time, to the jobs that go to the child in one message.
BLOCK = 256
# In `ended`: the job's time to start had passed, so the child let it go.
LATE = -1


def allocate(threads: int) -> Any:
    return multiprocessing.get_context("spawn").RawArray("q", 1 + 4 * BLOCK * (2 * threads + 14))


class SharedMemory:
    def __init__(self, memory: Any) -> None:
        cells = memoryview(memory).cast("B").cast("q")
        self.slots = (len(cells) - 1) // 4
        # One cell, for the time of the worker's last heartbeat.
        self.heartbeat = cells[:1]
        # Times are from time.monotonic_ns(). `total` is one too high, so that 0 means no progress.
        self.started, self.ended, self.done, self.total = (
            cells[1 + column * self.slots :][: self.slots] for column in range(4)
        )

    def wipe(self, first: int, count: int) -> None:
        zeros = memoryview(bytes(8 * count)).cast("q")
        for column in (self.started, self.ended, self.done, self.total):
            column[first : first + count] = zeros
