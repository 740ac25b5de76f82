"""The memory that a child shares with its supervisor.

Each job that a child is given has a slot, in which the child notes when it starts and ends. That
costs no system call, survives the child's death, and can be read while the child is stuck. All
times are from `time.monotonic_ns()`, which is one clock for the whole machine.
"""

import mmap
import os
import secrets
import sys
import tempfile
from contextlib import suppress

SECOND = 1_000_000_000
# Slots are handed out a block at a time, to the jobs that go to the child in one message.
BLOCK = 256
# In `ended`: the child let the job go without starting it.
LATE = -1

_CELLS = 5
_COLUMNS = 6


class SharedMemory:
    def __init__(self, threads: int, file: int | None, name: str) -> None:
        """It is known by an open `file`, or on Windows by its `name`."""
        self.file, self.name = file, name
        self.slots = BLOCK * (2 * threads + 14)
        size = 8 * (_CELLS + _COLUMNS * self.slots)
        if sys.platform == "win32":
            memory = mmap.mmap(-1, size, tagname=name)
        else:
            assert file is not None
            os.ftruncate(file, size)
            memory = mmap.mmap(file, size)
        cells = memoryview(memory).cast("q")
        single = (cells[index : index + 1] for index in range(_CELLS))
        # From the supervisor: when its last heartbeat began, when it last found the database away,
        # whether it is draining, and whether the child must start no job for now.
        self.heartbeat, self.outage, self.is_draining = next(single), next(single), next(single)
        self.is_paused = next(single)
        # From the child: how many of its threads wait for a connection to the database.
        self.disconnected = next(single)

        columns = [cells[_CELLS + n * self.slots :][: self.slots] for n in range(_COLUMNS)]
        self.started, self.ended = columns[:2]
        # A job's progress. `total` is one too high, so that 0 means none.
        self.done, self.total = columns[2:4]
        # Where a job has changed them: when its timeout counts from, and how long that is.
        self.timed_from, self.timeout = columns[4:]
        self._columns = columns

    @classmethod
    def create(cls, threads: int) -> SharedMemory:
        file = None if sys.platform == "win32" else _nameless_file()
        return cls(threads, file, f"django_jobs-{secrets.token_hex(16)}")

    def close_file(self) -> None:
        if self.file is not None:
            os.close(self.file)
            self.file = None

    def wipe(self, first: int, count: int) -> None:
        zeros = memoryview(bytes(8 * count)).cast("q")
        for column in self._columns:
            column[first : first + count] = zeros


def _nameless_file() -> int:
    """This needs no /dev/shm, which some containers lack, and on Linux no writable directory."""
    with suppress(OSError, AttributeError):
        return os.memfd_create("django_jobs")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
