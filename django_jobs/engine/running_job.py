"""`current_job()` for a job that really runs."""

from __future__ import annotations

import asyncio
import inspect
import time
from collections.abc import Callable
from datetime import datetime
from functools import cached_property, partial
from typing import Any, ParamSpec, TypeVar, cast
from uuid import NAMESPACE_OID, uuid5

from asgiref.sync import sync_to_async

from django_jobs.api import conf
from django_jobs.api.current_job import CurrentJob
from django_jobs.api.redaction import JobRedactor
from django_jobs.db import clock
from django_jobs.db.errors import is_outage
from django_jobs.exceptions import Fail, PayloadError
from django_jobs.models import Batch
from django_jobs.models.fields import to_project
from django_jobs.serialization import codec
from django_jobs.store import steps
from django_jobs.store.claims import ClaimedJob
from django_jobs.store.outcomes import Outcome

P = ParamSpec("P")
R = TypeVar("R")


class RunningJob(CurrentJob):
    atomic = False
    envelope: dict[str, Any] = {}
    last_progress: tuple[int, int] | None = None
    # What the job raised, and why it was told to stop, if it was.
    error: BaseException | None = None
    stop_reason: Outcome | None = None
    # Its own code has ended, so it is too late to raise in it.
    is_over = False
    task: asyncio.Task[Any] | None = None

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

    @cached_property
    def meta(self) -> dict[str, Any]:
        return dict(self.envelope.get("meta", {}))

    @cached_property
    def redactor(self) -> JobRedactor:
        """Masks the job's secrets. Building it is too slow for a job that shows nothing."""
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

    def save_progress(self) -> None:
        if self.last_progress:
            steps.save_progress({self.claimed.id: (self.claim, *self.last_progress)})

    def step(self, name: str, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        if self.atomic:
            raise Fail("step() cannot be used with atomic=True, which would roll the step back.")
        name = str(name)
        if _is_on_event_loop():
            return cast(R, self._async_step(name, partial(function, *args, **kwargs)))
        if (saved := steps.saved_step(self.claimed.id, name)) is not None:
            return cast(R, codec.loads(saved))
        return self._save_step(name, function(*args, **kwargs))

    @property
    def should_yield(self) -> bool:
        """Whether its worker is shutting down or restarting. `each` asks between two items."""
        return False

    def set_timeout(self, seconds: float | None) -> None:
        """Time this attempt out that long from now, or with None, after the job's own timeout."""

    @property
    def is_suspended(self) -> bool:
        """Whether it was told to wait. It then waits, whatever it did with that exception."""
        return False

    def conclude(self, error: BaseException | None, is_final: bool = False) -> None:
        """Save what a workflow has left unsaved. With `is_final`, the error fails it for good."""

    def met_outage(self, error: BaseException) -> bool:
        """Whether it raised this because the queue's database was away."""
        return is_outage(error)

    def before_async(self) -> None:
        """Called in the job's thread just before an `async def` job goes to an event loop."""
        # On the event loop, reading it could not query.
        _ = self.batch

    async def _async_step(self, name: str, call: Callable[[], Any]) -> Any:
        if (saved := await sync_to_async(steps.saved_step)(self.claimed.id, name)) is not None:
            return await sync_to_async(codec.loads)(saved)
        result = call() if inspect.iscoroutinefunction(call) else await sync_to_async(call)()
        if inspect.isawaitable(result):
            result = await result
        return await sync_to_async(self._save_step)(name, result)

    def _save_step(self, name: str, result: R) -> R:
        try:
            text = codec.dumps(result, conf.get().max_payload)
        except PayloadError as error:
            # Another attempt would repeat the very work that the step is there to protect.
            raise Fail(f"The result of the step {name!r} cannot be saved: {error}.") from None
        steps.save_step(self.claimed.id, self.claim, name, text)
        return result


def _is_on_event_loop() -> bool:
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False
