"""What a job can know and do while it runs: `current_job()`."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar
from uuid import uuid4

if TYPE_CHECKING:
    from django_jobs.models import Batch

P = ParamSpec("P")
R = TypeVar("R")

MAX_HOPS = 25

# The handlers whose writes led to the code that is running now.
trail: ContextVar[tuple[str, ...]] = ContextVar("django_jobs.trail", default=())
running: ContextVar[CurrentJob | None] = ContextVar("django_jobs.running", default=None)


class CurrentJob:
    """The job that is running. As it stands here, it is the stand-in for a plain call."""

    id: int | None = None
    attempt = 1
    max_attempts = 1
    _key = ""

    @property
    def name(self) -> str:
        return ""

    @property
    def queue_name(self) -> str:
        return ""

    @cached_property
    def meta(self) -> dict[str, Any]:
        """What `using(meta=...)` and middleware attached to the job when it was enqueued."""
        return {}

    @property
    def idempotency_key(self) -> str:
        """The same on every attempt of this job, and for no other job in any database."""
        self._key = self._key or str(uuid4())
        return self._key

    @property
    def scheduled_for(self) -> datetime | None:
        """When this run of a schedule was due."""
        return None

    @property
    def batch(self) -> Batch | None:
        """The batch of which this job is a member or a callback."""
        return None

    def progress(self, done: int, total: int) -> None:
        """Say how far the job has come. It is cheap enough to call in a tight loop."""
        if not (0 <= done < 2**62 and 0 <= total < 2**62):
            raise ValueError(f"progress() takes two counts, not {done!r} and {total!r}.")

    def step(self, name: str, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the function and save its result, which later attempts get without the call.

        In an `async def` job, await it.
        """
        return function(*args, **kwargs)


def current_job() -> CurrentJob:
    return running.get() or CurrentJob()


def describe_loop(handlers: tuple[str, ...]) -> str:
    last = handlers[-1]
    start = max((i for i, name in enumerate(handlers[:-1]) if name == last), default=0)
    return (
        f"Handlers kept triggering each other and were stopped after {MAX_HOPS} hops: "
        f"{' -> '.join(handlers[start:])}. Break the loop with fields=, when= or suppress_events()."
    )
