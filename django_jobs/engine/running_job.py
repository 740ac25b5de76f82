"""`current_job()` for a job that really runs."""

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cached_property, partial
from typing import Any, cast
from uuid import NAMESPACE_OID, uuid5

from django.db import Error
from django.db.models import QuerySet

from django_jobs.api import waiting
from django_jobs.api.calls import Call
from django_jobs.api.current_job import CurrentJob, Items, is_on_event_loop
from django_jobs.api.redaction import JobRedactor
from django_jobs.db import clock
from django_jobs.db.errors import is_outage
from django_jobs.engine import awaiting
from django_jobs.engine.loops import Loop
from django_jobs.engine.workflow import Workflow
from django_jobs.exceptions import Fail, PayloadError, Stopped, Suspended
from django_jobs.models import Batch, Step
from django_jobs.models.fields import to_project
from django_jobs.serialization import codec
from django_jobs.store import steps
from django_jobs.store.claims import ClaimedJob
from django_jobs.store.outcomes import Outcome


class RunningJob(CurrentJob):
    # Replaced when the payload is read.
    envelope: dict[str, Any] = {}
    atomic = False
    # Retries that the job has counted itself, as a Celery task does, and that `attempt` leaves out.
    own_retries = 0
    last_progress: tuple[int, int] | None = None
    # What the job raised, and why it was told to stop, if it was.
    error: BaseException | None = None
    stop_reason: Outcome | None = None
    # Its own code has ended, so it is too late to raise in it.
    is_over = False
    task: asyncio.Task[Any] | None = None
    # How the attempt ended, once it has raised.
    outcome: Outcome | None = None
    afterwards: tuple[Callable[[], None], ...] = ()
    # Made when the job first uses a step or a wait.
    workflow: Workflow | None = None
    # By database, the `atomic()` blocks that were open when it started, as in a test.
    outer_blocks: dict[str, int] = {}

    def __init__(self, claimed: ClaimedJob, claim: int) -> None:
        self.claimed = claimed
        self.claim = claim
        self.id = claimed.id
        self.attempt = claimed.attempt
        self.started = time.monotonic_ns()

    @property
    def name(self) -> str:
        return self.claimed.name

    @property
    def queue_name(self) -> str:
        return self.claimed.queue_name

    @property
    def attempt_number(self) -> int:
        """What logs and reports call this attempt."""
        return self.own_retries + self.attempt

    @cached_property
    def meta(self) -> dict[str, Any]:
        return dict(self.envelope.get("meta", {}))

    @property
    def redactor(self) -> JobRedactor:
        """Masks the job's secrets, also those in the answers that it has had so far."""
        for name, text in self.workflow.journal.take_notes() if self.workflow else ():
            with suppress(PayloadError):
                self._redactor.learn(codec.loads(text, codec.unloaded), name)
        return self._redactor

    @cached_property
    def _redactor(self) -> JobRedactor:
        # Building it is too slow for a job that shows nothing.
        return JobRedactor(self.claimed.name, self.claimed.payload)

    @property
    def idempotency_key(self) -> str:
        # An id alone would repeat in a staging database that talks to the same provider.
        enqueued_at = clock.read(self.claimed.enqueued_at).isoformat()
        return str(uuid5(NAMESPACE_OID, f"{self.claimed.name} {self.id} {enqueued_at}"))

    @property
    def scheduled_for(self) -> datetime | None:
        due: datetime | None = self.envelope.get("scheduled_for")
        return due and to_project(due)

    @cached_property
    def batch(self) -> Batch | None:
        batch_id = self.claimed.batch_id
        return Batch.objects.filter(pk=batch_id).first() if batch_id else None

    def progress(self, done: int, total: int) -> None:
        super().progress(done, total)
        self.last_progress = (int(done), int(total))

    def after_attempt(self, callback: Callable[[], None]) -> None:
        self.afterwards += (callback,)

    def save_progress(self) -> None:
        if self.last_progress:
            steps.save_progress({self.claimed.id: (self.claim, *self.last_progress)})

    def step[**P, R](
        self, name: str, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        waiting.check_function(function)
        workflow, name, call = self._begin("step"), str(name), partial(function, *args, **kwargs)
        run = awaiting.step if is_on_event_loop() else Workflow.step
        return cast(R, run(workflow, workflow.key(Step.Kind.STEP, name), name, call))

    def sleep(self, name: str, until: float | timedelta | datetime) -> Any:
        workflow, name = self._begin("sleep"), waiting.clean_name(name, "sleep()")
        when = waiting.clean_when(until, "sleep(until)")
        key = workflow.key(Step.Kind.SLEEP, name, self._subtask())
        return self._do(partial(workflow.sleep, key, name, when))

    def wait_for(self, name: str, timeout: float | timedelta | datetime | None = None) -> Any:
        workflow, name = self._begin("wait_for"), waiting.clean_name(name, "wait_for()")
        when = None if timeout is None else waiting.clean_when(timeout, "wait_for(timeout)")
        key = workflow.key(Step.Kind.SIGNAL, name, self._subtask())
        return self._do(partial(workflow.wait_for, key, name, when))

    def call(self, name: str, call: Call, *, return_exceptions: bool = False) -> Any:
        calls = [waiting.clean_call(call, "call()")]
        gather = self._gather(Step.Kind.CALL, name, calls, return_exceptions)
        return self._do(lambda: gather()[0])

    def gather(self, name: str, calls: Iterable[Call], *, return_exceptions: bool = False) -> Any:
        calls = waiting.clean_calls(calls)
        return self._do(self._gather(Step.Kind.GATHER, name, calls, return_exceptions))

    def each[R](self, name: str, queryset: QuerySet[Any, R]) -> Items[R]:
        workflow, name = self._begin("each"), waiting.clean_name(name, "each()")
        return Loop(self, workflow, name, waiting.clean_queryset(queryset))

    @property
    def should_yield(self) -> bool:
        """Whether its worker is shutting down or restarting. `each` asks between two items."""
        return False

    def set_timeout(self, seconds: float | None) -> None:
        """Time this attempt out that long from now, or with None, after the job's own timeout."""

    @property
    def is_suspended(self) -> bool:
        """Whether it was told to wait. It then waits, whatever it did with that exception."""
        return self.workflow is not None and self.workflow.is_suspended

    def conclude(self, error: BaseException | None, is_final: bool = False) -> None:
        """Save what a workflow has left unsaved. With `is_final`, the error fails it for good."""
        if self.workflow:
            # If the database is away, or the job no longer ours, the next run repeats a little.
            with suppress(Error, Stopped):
                self.workflow.conclude(error, is_final)

    def met_outage(self, error: BaseException) -> bool:
        """Whether it raised this because the queue's database was away."""
        return is_outage(error)

    def before_async(self) -> None:
        """Called in the job's thread just before an `async def` job goes to an event loop."""
        # On the event loop, reading it could not query.
        _ = self.batch

    def _begin(self, method: str) -> Workflow:
        if self.atomic:
            raise Fail(f"{method}() cannot be used with atomic=True, which would roll it back.")
        self.workflow = self.workflow or Workflow(self.claimed, self.claim, self.outer_blocks)
        return self.workflow

    def _gather(
        self, kind: str, name: str, calls: Iterable[Call], return_exceptions: bool
    ) -> Callable[[], list[Any]]:
        workflow, name = self._begin(kind), waiting.clean_name(name, f"{kind}()")
        key = workflow.key(kind, name, self._subtask())
        return partial(workflow.gather, key, kind, name, calls, return_exceptions)

    def _do(self, operation: Callable[[], Any]) -> Any:
        """Its result, or in an `async def` job, something to await."""
        workflow = cast(Workflow, self.workflow)
        if is_on_event_loop():
            return awaiting.wait(workflow, operation, in_subtask=self._subtask() is not None)
        with suppress(Suspended):
            return operation()
        return workflow.suspend()

    def _subtask(self) -> asyncio.Task[Any] | None:
        """The asyncio task that the code is in, unless that is the job's own."""
        task = asyncio.current_task() if is_on_event_loop() else None
        return None if task is self.task else task
