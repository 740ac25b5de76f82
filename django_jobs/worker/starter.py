"""Starting children, more and more slowly while they fail to load the project."""

import logging
import time

from django_jobs.utils.text import printable
from django_jobs.worker import channel, entry
from django_jobs.worker.plan import Plan
from django_jobs.worker.process import Callbacks, Process

logger = logging.getLogger("django_jobs")

LONGEST_PAUSE = 30


class Starter:
    def __init__(self, plan: Plan, callbacks: Callbacks) -> None:
        self._plan, self._callbacks, self._command = plan, callbacks, entry.for_child()
        # Since the last child that loaded: how many have failed, and why the last one did.
        self.failures = 0
        self.problem = ""
        self._start_at = 0.0

    def start(self, threads: int) -> Process | None:
        if time.monotonic() < self._start_at:
            return None
        try:
            # After a failure we read the child's errors, so that the worker can publish the cause.
            return Process(self._command, self._plan, threads, self._callbacks, self.failures > 0)
        except (OSError, RuntimeError) as error:
            self._fail(f"A process could not be started: {error}.")
            return None

    def note_loaded(self) -> None:
        self.failures, self.problem = 0, ""

    def note_death(self, how: str, errors: str) -> None:
        """A child has died before it was ready."""
        self._fail(f"A process {how} before it had loaded the project.", errors)

    def _fail(self, problem: str, errors: str = "") -> None:
        self.failures += 1
        self.problem = channel.summary(problem, errors)
        pause = min(2 ** min(self.failures // self._plan.processes, 10), LONGEST_PAUSE)
        self._start_at = time.monotonic() + pause
        details = f"\n{printable(errors)}" if errors else ""
        logger.error("%s Trying again in %s s.%s", problem, pause, details)
