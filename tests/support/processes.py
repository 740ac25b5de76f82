"""Real processes: starting them, waiting on them, and leaving none behind."""

import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import nullcontext, suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[2]
IS_WINDOWS = sys.platform == "win32"
# On Windows, a console takes the place of a process group. Ctrl-C reaches all that are on it.
_APART = (
    {"creationflags": subprocess.CREATE_NO_WINDOW} if IS_WINDOWS else {"start_new_session": True}
)
_PRESS_CTRL_C = """
import ctypes, sys
system = ctypes.windll.kernel32
system.FreeConsole()
assert system.AttachConsole(int(sys.argv[1]))
system.SetConsoleCtrlHandler(None, True)
assert system.GenerateConsoleCtrlEvent(0, 0)
"""


class MissingProgram(Exception):
    pass


def find_program(*names):
    """Look in $JOBS_TEST_BIN, on PATH, then where Debian keeps its servers."""
    versions = Path("/usr/lib/postgresql").glob("*/bin")
    newest_first = sorted(versions, key=lambda path: float(path.parent.name), reverse=True)
    for place in [os.environ.get("JOBS_TEST_BIN"), os.environ["PATH"], "/usr/sbin", *newest_first]:
        for name in names:
            if place and (found := shutil.which(name, path=place)):
                return Path(found)
    raise MissingProgram(f"{names[0]} is not installed")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_for(condition, timeout=30, message=None):
    """Return the first true value of `condition()`, or fail after `timeout` seconds."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"{message or 'Gave up waiting'} after {timeout} s: {value!r}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value


class Process:
    """A program in a process group of its own. Its output goes to a file, so it never blocks.

    With `piped`, it gets there through a pipe, which is only read while `is_reading` is set.
    """

    def __init__(self, command, piped=False, **options):
        self.command = [str(part) for part in command]
        descriptor, self._log = tempfile.mkstemp(prefix="jobs-test-", suffix=".log")
        self.popen = subprocess.Popen(
            self.command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE if piped else descriptor,
            stderr=subprocess.STDOUT,
            **_APART,
            **options,
        )
        self.pid = self.popen.pid
        self._seen = set()
        self.is_reading = threading.Event()
        self.is_reading.set()
        self._copier = threading.Thread(target=self._copy, args=[descriptor], daemon=True)
        self._copier.start()

    def _copy(self, descriptor):
        with open(descriptor, "wb", buffering=0) as log, self.popen.stdout or nullcontext() as pipe:
            while pipe and self.is_reading.wait() and (data := pipe.read1(4096)):
                log.write(data)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    @property
    def output(self):
        return Path(self._log).read_text(errors="replace")

    @property
    def returncode(self):
        return self.popen.poll()

    @property
    def alive(self):
        return self.returncode is None

    def children(self, recursive=False):
        """Its child processes, which `close()` remembers even once they are orphans."""
        with suppress(psutil.NoSuchProcess):
            found = psutil.Process(self.pid).children(recursive) if self.alive else []
            self._seen.update(found)
            return found
        return []

    def wait_for_output(self, text, timeout=30):
        __tracebackhide__ = True
        wait_for(lambda: not self.alive or text in self.output, timeout, f"No {text!r} printed")
        assert text in self.output, f"Exited with {self.returncode} before printing {text!r}"

    def signal(self, number, group=False):
        """Signal the process, or with `group=True` its process group, as a terminal does."""
        self.children(recursive=True)
        if group:
            os.killpg(self.pid, number)
        else:
            self.popen.send_signal(number)

    def wait(self, timeout=60):
        return self.popen.wait(timeout)

    def press_ctrl_c(self):
        if IS_WINDOWS:
            self.children(recursive=True)
            run([sys.executable, "-S", "-c", _PRESS_CTRL_C, self.pid], **_APART)
        else:
            self.signal(signal.SIGINT, group=True)

    def ask_to_stop(self):
        self.press_ctrl_c() if IS_WINDOWS else self.signal(signal.SIGTERM)

    def stop(self, timeout=60):
        self.ask_to_stop()
        return self.wait(timeout)

    def kill(self):
        """SIGKILL it and everything it started, as a power cut would."""
        self.children(recursive=True)
        with suppress(ProcessLookupError, PermissionError):
            self.popen.kill() if IS_WINDOWS else os.killpg(self.pid, signal.SIGKILL)
        for child in self._seen:
            with suppress(psutil.NoSuchProcess):
                child.kill()
        self.wait()
        wait_for(lambda: not any(map(is_running, self._seen)))

    def close(self):
        self.kill()
        self.is_reading.set()
        self._copier.join(5)
        print(f"--- {shlex.join(self.command)} (pid {self.pid})\n{self.output[-20_000:]}")
        # Windows will not delete a file that a dying process still has open.
        with suppress(PermissionError):
            os.unlink(self._log)


def is_running(process):
    """Whether a psutil process still runs. A container's init may never reap its zombies."""
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def run(command, *, check=True, timeout=120, input="", **options):
    """Run a program to its end. With `check`, any exit code but 0 fails the test."""
    __tracebackhide__ = True
    command = [str(part) for part in command]
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=timeout, input=input, **options
    )
    report = f"--- {shlex.join(command)}: exit {result.returncode}\n{result.stdout}{result.stderr}"
    if check and result.returncode:
        raise AssertionError(report)
    print(report[-20_000:])
    return result
