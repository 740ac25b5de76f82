"""Starting a process with pipes for messages, and picking those pipes up inside it.

The new process learns of its pipes from an environment variable, which also tells `runworker` what
it was started as. This module imports no model, so it can be used before Django is set up.
"""

import json
import multiprocessing
import os
import pickle
import re
import select
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing import connection
from queue import SimpleQueue
from typing import IO, Any

from django_jobs.utils.text import one_line
from django_jobs.worker.entry import Command

CHILD = "DJANGO_JOBS_CHILD"
SUCCESSOR = "DJANGO_JOBS_SUCCESSOR"
# The first message from a process, once it has loaded the project.
READY = "ready"
# The bytes that `multiprocessing` sends ahead of each message.
_HEADER = 4


class Subprocess:
    """Each pipe has a thread of its own, so a process that is stuck blocks nobody else."""

    def __init__(
        self,
        command: Command,
        role: str,
        on_message: Callable[[Any], None],
        files: Mapping[str, int] = {},
        holds_errors: bool = False,
    ) -> None:
        """`files` are further descriptors for the process, by name.

        With `holds_errors`, what it writes to standard error before it is ready is kept in
        `errors`, and only printed if it becomes ready.
        """
        self.is_ready = False
        self._on_message = on_message
        self._held: deque[bytes] = deque(maxlen=200)

        their_inbox, outbox = multiprocessing.Pipe(duplex=False)
        inbox, their_outbox = multiprocessing.Pipe(duplex=False)
        their_lifeline, self._lifeline = multiprocessing.Pipe(duplex=False)
        with their_inbox, their_outbox, their_lifeline:
            theirs = {"inbox": their_inbox, "outbox": their_outbox, "lifeline": their_lifeline}
            handles = {name: end.fileno() for name, end in theirs.items()} | dict(files)
            self.popen = _start(command, role, handles, holds_errors)
        self.pid = self.popen.pid
        self._readers = [_in_thread(self._read, inbox)]
        if self.popen.stderr:
            self._readers.append(_in_thread(self._relay, self.popen.stderr))
        self._outbox = _Outbox(outbox)

    @property
    def errors(self) -> str:
        return b"".join(self._held.copy()).decode(errors="replace").strip()

    def send(self, *message: object) -> None:
        self._outbox.put(pickle.dumps(message))

    def is_alive(self) -> bool:
        return self.popen.poll() is None

    def wait(self, seconds: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self.popen.wait(max(seconds, 0))

    def close(self) -> str:
        """Once it has ended or been killed: take its last messages, and say how it ended."""
        code = self.popen.wait()
        for reader in self._readers:
            # Something that it started may still hold the pipe open.
            reader.join(1)
        self._outbox.close()
        self._lifeline.close()
        if code >= 0:
            return f"exited with code {code}"
        name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
        hint = ", which often means that memory ran out" if name == "SIGKILL" else ""
        return f"was killed by {name}{hint}"

    def _read(self, inbox: Any) -> None:
        with suppress(EOFError, OSError), inbox:
            while True:
                message = inbox.recv()
                self.is_ready = True
                self._on_message(message)

    def _relay(self, errors: IO[bytes]) -> None:
        with errors:
            while line := errors.readline(4096):
                self._held.append(line)
                while self.is_ready and self._held:
                    with suppress(OSError):
                        os.write(2, self._held.popleft())


class _Outbox:
    """Writes messages to a pipe in their order, and never makes the caller wait."""

    def __init__(self, pipe: Any) -> None:
        self._pipe = pipe
        self._waiting: SimpleQueue[bytes] = SimpleQueue()
        self._unwritten = 0
        self._lock = threading.Lock()
        _in_thread(self._write, pipe)

    def put(self, message: bytes) -> None:
        """A short message is written at once, so that its job need not wait for the thread."""
        with self._lock, suppress(OSError):
            if not self._unwritten and self._has_room(message):
                self._pipe.send_bytes(message)
            else:
                self._unwritten += 1
                self._waiting.put(message)

    def close(self) -> None:
        with self._lock:
            self._unwritten += 1
            self._waiting.put(b"")

    def _has_room(self, message: bytes) -> bool:
        """A pipe that is ready for writing takes PIPE_BUF bytes without blocking."""
        if sys.platform == "win32" or _HEADER + len(message) > select.PIPE_BUF:
            return False
        poll = select.poll()
        poll.register(self._pipe, select.POLLOUT)
        return bool(poll.poll(0))

    def _write(self, pipe: Any) -> None:
        with suppress(OSError), pipe:
            while message := self._waiting.get():
                pipe.send_bytes(message)
                with self._lock:
                    self._unwritten -= 1


class Parent:
    """Inside such a process, the pipes to the one that started it."""

    def __init__(self, role: str) -> None:
        # Removed, so that a command which a job runs does not take itself for one of ours.
        self.files: dict[str, int] = json.loads(os.environ.pop(role))
        for handle in self.files.values():
            _set_inheritable(handle, False)
        kind: Any = getattr(connection, "PipeConnection", connection.Connection)
        self._inbox = kind(self.files["inbox"], writable=False)
        self._outbox = kind(self.files["outbox"], readable=False)
        self._sending = threading.Lock()

    def receive(self) -> Any:
        """The next message, or None once the parent is dead."""
        with suppress(EOFError, OSError):
            return self._inbox.recv()
        return None

    def send(self, message: object) -> None:
        with self._sending:
            self._outbox.send(message)

    def die_with_it(self) -> None:
        """On Linux, have our process group killed when the parent's end of a pipe closes.

        That works even while a job holds the GIL. Elsewhere, `receive` is the one to notice.
        """
        if sys.platform == "linux":
            import fcntl

            lifeline = self.files["lifeline"]
            with suppress(OSError):
                fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
                fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
                fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def summary(problem: str, errors: str) -> str:
    """The problem, with the line of a process's errors that names the cause."""
    lines = errors.splitlines() or [""]
    named = (line for line in reversed(lines) if re.match(r"[\w.]+: ", line))
    return one_line(f"{problem} {next(named, lines[-1])}", 400).strip()


def _start(
    command: Command, role: str, handles: dict[str, int], holds_errors: bool
) -> subprocess.Popen[bytes]:
    """The process gets a group of its own, so Ctrl-C reaches only the one that the user started."""
    env = {name: value for name, value in command.env.items() if name not in (CHILD, SUCCESSOR)}
    env[role] = json.dumps(handles)
    options: dict[str, Any]
    if sys.platform == "win32":
        for handle in handles.values():
            _set_inheritable(handle, True)
        inherited = subprocess.STARTUPINFO(lpAttributeList={"handle_list": [*handles.values()]})
        options = {"startupinfo": inherited, "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
        if sys.prefix != sys.base_prefix:
            # A virtual environment's python.exe only launches the real one, in another process.
            options["executable"] = sys._base_executable
            env["__PYVENV_LAUNCHER__"] = command.argv[0]
    else:
        options = {"pass_fds": [*handles.values()], "start_new_session": True}
    errors = subprocess.PIPE if holds_errors else None
    return subprocess.Popen(
        command.argv, cwd=command.cwd, env=env, stdin=subprocess.DEVNULL, stderr=errors, **options
    )


def _set_inheritable(handle: int, is_inheritable: bool) -> None:
    if sys.platform == "win32":
        os.set_handle_inheritable(handle, is_inheritable)
    else:
        os.set_inheritable(handle, is_inheritable)


def _in_thread(function: Callable[[Any], None], pipe: Any) -> threading.Thread:
    thread = threading.Thread(target=function, args=[pipe], daemon=True)
    thread.start()
    return thread
