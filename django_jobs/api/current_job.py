"""What a job can know and do while it runs: `current_job()`."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextvars import ContextVar
from datetime import datetime, timedelta
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Protocol, cast
from uuid import uuid4

from asgiref.sync import async_to_sync, sync_to_async
from django.db.models import QuerySet

from django_jobs.api import registry, waiting
from django_jobs.api.calls import Call
from django_jobs.serialization import codec, payload

if TYPE_CHECKING:
    from django_jobs.models import Batch


MAX_HOPS = 25

# The handlers whose writes led to the code that is running now. A job's envelope carries it on, and
# one that is longer than MAX_HOPS is refused as a loop.
trail: ContextVar[tuple[str, ...]] = ContextVar("django_jobs.trail", default=())
# For each open `suppress_events` block, the functions that it silences. An empty list silences all
# of them. None, from `unwatched`, also keeps timers from following their dates.
suppressed: ContextVar[tuple[list[Any] | None, ...]] = ContextVar("django_jobs.silent", default=())
running: ContextVar[CurrentJob | None] = ContextVar("django_jobs.running", default=None)


class Items[T](Protocol):
    """What `each()` returns, for `for` or `async for`."""

    def __iter__(self) -> Iterator[T]: ...

    def __aiter__(self) -> AsyncIterator[T]: ...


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

    def after_attempt(self, callback: Callable[[], None]) -> None:
        """Call this once the attempt has left its transactions, however it ends."""
        callback()

    def step[**P, R](
        self, name: str, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        """Call the function and save its result, which later attempts get without the call.

        In an `async def` job, await it.
        """
        waiting.check_function(function)
        if is_on_event_loop() and not inspect.iscoroutinefunction(function):
            return cast(R, _in_thread(partial(function, *args, **kwargs)))
        return function(*args, **kwargs)

    def sleep(self, name: str, until: float | timedelta | datetime) -> Any:
        """Wait this long, or until this moment, without a worker. A plain call does not wait."""
        waiting.clean_name(name, "sleep()")
        waiting.clean_when(until, "sleep(until)")
        return _plainly(lambda: None)

    def wait_for(self, name: str, timeout: float | timedelta | datetime | None = None) -> Any:
        """Wait for a signal and return its data. Raises TimeoutError if none comes in time."""
        error = RuntimeError if timeout is None else TimeoutError
        raise error(f"The signal {name!r} cannot reach a plain call. Enqueue the job instead.")

    def call(self, name: str, call: Call, *, return_exceptions: bool = False) -> Any:
        """Enqueue a child, wait for it and return its result. Raises JobFailed if it fails."""
        waiting.clean_name(name, "call()")
        return _plainly(lambda: _run_child(waiting.clean_call(call, "call()"), return_exceptions))

    def gather(self, name: str, calls: Iterable[Call], *, return_exceptions: bool = False) -> Any:
        """`call` for any number of children, side by side. Returns their results in order."""
        waiting.clean_name(name, "gather()")
        checked = waiting.clean_calls(calls)
        return _plainly(lambda: [_run_child(call, return_exceptions) for call in checked])

    def each[R](self, name: str, queryset: QuerySet[Any, R]) -> Items[R]:
        """Loop over the rows by primary key. A job that runs again goes on where it stopped."""
        waiting.clean_name(name, "each()")
        return cast("Items[R]", waiting.clean_queryset(queryset).order_by("pk"))


def current_job() -> CurrentJob:
    return running.get() or CurrentJob()


def describe_loop(handlers: tuple[str, ...]) -> str:
    last = handlers[-1]
    start = max((i for i, name in enumerate(handlers[:-1]) if name == last), default=0)
    return (
        f"Handlers kept triggering each other and were stopped after {MAX_HOPS} hops: "
        f"{' -> '.join(handlers[start:])}. Break the loop with fields=, when= or suppress_events()."
    )


def is_on_event_loop() -> bool:
    return asyncio._get_running_loop() is not None


def _plainly(function: Callable[[], Any]) -> Any:
    return _in_thread(function) if is_on_event_loop() else function()


async def _in_thread(function: Callable[[], Any]) -> Any:
    result = await sync_to_async(function)()
    return await result if inspect.isawaitable(result) else result


def _run_child(call: Call, return_exceptions: bool) -> Any:
    """In a plain call, a child is a plain call too, and raises its own exception."""
    definition = registry.get(call.name)
    args, kwargs, _ = payload.decode(call.payload, codec.Reference.load)
    function = async_to_sync(definition.function) if definition.is_async else definition.function
    try:
        return function(*args, **kwargs)
    except Exception as error:
        if return_exceptions:
            return error
        raise
