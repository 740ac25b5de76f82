"""A job that is ready to be stored."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any

from asgiref.sync import sync_to_async

from django_jobs.serialization import payload

if TYPE_CHECKING:
    from django_jobs.models import Job


@dataclass(slots=True)
class Call:
    """What `prepare()` returns. Most fields are the job table's columns of the same name."""

    name: str
    queue_name: str
    priority_rank: int
    payload: str = field(repr=False)
    # A moment, or seconds from when it is enqueued.
    run_after: datetime | float | None = None
    record_hash: str | None = None
    event_action: str = ""
    key_hash: str | None = None
    limit_hash: str | None = None
    group_hash: int = 0
    scope_hash: int | None = None
    debounce: float | None = None
    batch_id: int | None = None
    chain_id: int | None = None
    chain_index: int = 0
    chain_length: int = 1
    is_current: bool = True
    # A cause and a message, if the job is to be stored as failed.
    refusal: tuple[str, str] | None = None
    # Nobody is there to catch what a middleware raises for it. See engine/on_enqueue.py.
    is_unattended: bool = False

    def enqueue(self) -> Job:
        job: Job = engine().one(self)
        return job

    async def aenqueue(self) -> Job:
        return await sync_to_async(self.enqueue)()

    def with_envelope(self, **entries: Any) -> Call:
        args, kwargs, envelope = payload.decode(self.payload)
        return replace(self, payload=payload.encode(args, kwargs, envelope | entries))


@cache
def engine() -> ModuleType:
    """Imported late, since jobs may be defined before Django has loaded any model."""
    from django_jobs.engine import enqueue

    return enqueue


def require_call(value: object, where: str) -> Call:
    if not isinstance(value, Call):
        raise TypeError(
            f"{where} takes calls, such as my_job.prepare(...), not {type(value).__name__}."
        )
    return value


def require_runnable(value: object, where: str) -> Call:
    """A call that will not be stored as failed, for where other jobs would wait for it."""
    call = require_call(value, where)
    if call.refusal:
        raise ValueError(f"{where} cannot take this call of {call.name}. {call.refusal[1]}")
    return call
