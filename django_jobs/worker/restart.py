"""Restarting: a fresh supervisor takes new jobs while the old one finishes those that it has.

The process that the user started stays until the end, so that a shell, a process manager or a
container sees one command throughout. It is the first supervisor itself. It starts each later one,
its successors, passes signals on to them, and exits with the last.

A worker that reaches --max-time has to exit, and only then does its process manager start another.
If a long job delays that, a successor stands in for it until the job has ended. None does under
--max-jobs, which it would exceed, or where a program calls the worker, since it would run again.
"""

import logging
import os
import sys
import threading
import time
from typing import Any, Protocol

from django_jobs.db import clock
from django_jobs.utils.text import printable
from django_jobs.worker import channel, entry
from django_jobs.worker.channel import READY, SUCCESSOR, Parent, Subprocess
from django_jobs.worker.plan import Plan
from django_jobs.worker.signals import Signals

logger = logging.getLogger("django_jobs")

# Seconds between attempts to start on code that does not load.
RETRY_AFTER = 2
# Seconds that the last jobs may take before a stand-in is worth starting.
STAND_IN_AFTER = 3


class Succession(Protocol):
    """A supervisor's link to the process that the user started, which may be its own."""

    # A stand-in has no limits of its own, and is dismissed when it is no longer needed.
    is_stand_in: bool
    is_dismissed: bool
    # Why the supervisor that is to follow does not start.
    problem: str
    # When this process began to load the project, by the monotonic clock.
    loading_since: float

    def begin(self) -> None:
        """This supervisor has started, and handles signals from now on."""

    def restart(self) -> None:
        """This supervisor takes no more jobs, and a fresh one is to follow it."""

    def end(self) -> None:
        """This supervisor takes no more jobs, and the command is to exit."""

    def finish(self) -> int | None:
        """This supervisor has stopped. Wait for any others.

        Returns the status with which the process must exit, or None to return to the caller.
        """


def succession(signals: Signals, plan: Plan) -> Succession:
    return Successor(signals) if SUCCESSOR in os.environ else Original(signals, plan)


class Successor:
    def __init__(self, signals: Signals) -> None:
        self._signals, self._parent = signals, Parent(SUCCESSOR)
        self._parent.die_with_it()
        self.is_stand_in: bool
        self.loading_since: float
        self.is_stand_in, self.loading_since = self._parent.receive() or sys.exit(1)
        self.is_dismissed, self.problem = False, ""
        threading.Thread(target=self._listen, name="successor", daemon=True).start()

    def begin(self) -> None:
        self._parent.send(READY)

    def restart(self) -> None:
        self._parent.send("restart")

    def end(self) -> None:
        self._parent.send("end")

    def finish(self) -> int | None:
        # What a script does after the worker is for the original process to do, once.
        return 0

    def _listen(self) -> None:
        while True:
            match self._parent.receive():
                case ("signals", count):
                    self._signals.relayed = count
                case ("dismiss",):
                    self.is_dismissed = True
                case ("problem", problem):
                    self.problem = problem
                case _:
                    os._exit(1)


class _Started(Subprocess):
    """A successor, as the original process sees it."""

    def __init__(self, command: entry.Command, is_stand_in: bool, is_retry: bool) -> None:
        self.is_stand_in = is_stand_in
        # "restart" or "end", once it has stopped taking jobs.
        self.request = ""
        self._told: dict[str, tuple[Any, ...]] = {}
        started_at = time.monotonic()
        super().__init__(command, SUCCESSOR, self._handle, holds_errors=is_retry)
        self.send(is_stand_in, started_at)

    def tell(self, what: str, *details: object) -> None:
        if self._told.get(what) != details:
            self._told[what] = details
            self.send(what, *details)

    def _handle(self, message: Any) -> None:
        if message != READY:
            self.request = message


class Original:
    is_stand_in = is_dismissed = False

    def __init__(self, signals: Signals, plan: Plan) -> None:
        self.problem = ""
        # Starting afresh would run all the tests again, so there a restart only ends the worker.
        self._can_restart = not entry.is_test()
        self._wants_stand_in = entry.is_whole_command() and not plan.max_jobs
        self.loading_since = clock.IMPORTED_AT if self._can_restart else time.monotonic()
        self._signals, self._command = signals, entry.for_restart()
        self._successors: list[_Started] = []
        self._thread = threading.Thread(target=self._run, name="successors", daemon=True)
        self._is_supervising, self._is_ending = True, False
        self._start_at = 0.0
        self._status = 0

    def begin(self) -> None:
        pass

    def restart(self) -> None:
        if self._can_restart:
            self._thread.start()

    def end(self) -> None:
        self._note_end()
        self._thread.start()

    def finish(self) -> int | None:
        self._is_supervising = False
        while self._thread.is_alive():
            # On Windows, Ctrl-C does not interrupt a wait.
            self._thread.join(0.05)
        return self._status or None

    def _run(self) -> None:
        """Keep one successor taking jobs for as long as one is wanted, and outlast them all."""
        while self._is_supervising or self._successors or self._is_wanted():
            for successor in self._successors[:]:
                self._tend(successor)
            is_vacant = all(successor.request for successor in self._successors)
            if is_vacant and self._is_wanted() and time.monotonic() >= self._start_at:
                self._start()
            time.sleep(0.02)

    def _is_wanted(self) -> bool:
        if self._signals.count:
            return False
        has_old_jobs = self._is_supervising or not all(s.is_stand_in for s in self._successors)
        return not self._is_ending or (has_old_jobs and self._wants_stand_in)

    def _tend(self, successor: _Started) -> None:
        if successor.request == "end" and not successor.is_stand_in:
            self._note_end()
        if not successor.is_alive():
            self._remove(successor)
        elif successor.is_ready:
            if not successor.request:
                self.problem = ""
            successor.tell("signals", self._signals.count)
            successor.tell("problem", self.problem)
            if successor.is_stand_in and not self._is_wanted():
                successor.tell("dismiss")
        elif not self._is_wanted():
            successor.popen.kill()

    def _remove(self, successor: _Started) -> None:
        how = successor.close()
        if not successor.is_ready:
            if self._is_wanted():
                self._fail(f"A new worker {how} before it had started.", successor.errors)
        elif successor.request != "restart" and not successor.is_stand_in:
            self._note_end()
            code = successor.popen.returncode
            self._status = code if code >= 0 else 128 - code
        self._successors.remove(successor)

    def _start(self) -> None:
        try:
            self._successors.append(_Started(self._command, self._is_ending, bool(self.problem)))
        except OSError as error:
            self._fail(f"A new worker could not be started: {error}.")

    def _fail(self, problem: str, errors: str = "") -> None:
        self._start_at = time.monotonic() + RETRY_AFTER
        summary = channel.summary(problem, errors)
        if summary != self.problem:
            details = f"\n{printable(errors)}" if errors else ""
            logger.error("%s Waiting until the project loads again.%s", problem, details)
        self.problem = summary

    def _note_end(self) -> None:
        if not self._is_ending:
            self._is_ending, self._start_at = True, time.monotonic() + STAND_IN_AFTER
