"""Chains and batches, as users declare them."""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from asgiref.sync import sync_to_async

from django_jobs.api.calls import Call, engine, require_runnable
from django_jobs.utils.text import one_line

if TYPE_CHECKING:
    from django_jobs.models import Batch, Job


class Chain:
    def __init__(self, calls: Iterable[Call | Chain]) -> None:
        self.calls: list[Call] = []
        for call in calls:
            self.calls += call.calls if isinstance(call, Chain) else [_member(call, "chain()")]
        if not self.calls:
            raise ValueError("A chain needs at least one call.")

    def links(self) -> Iterator[Call]:
        chain_id, length = secrets.randbits(63), len(self.calls)
        for index, call in enumerate(self.calls):
            yield replace(
                call,
                chain_id=chain_id,
                chain_index=index,
                chain_length=length,
                is_current=not index,
            )

    def enqueue(self) -> list[Job]:
        return list(engine().chain(list(self.links())))

    async def aenqueue(self) -> list[Job]:
        return await sync_to_async(self.enqueue)()


class PreparedBatch:
    def __init__(
        self,
        members: Iterable[Call | Chain],
        name: str,
        allow_failures: bool,
        callbacks: dict[str, Call],
    ) -> None:
        self.members = members
        self.name = name
        self.allow_failures = allow_failures
        self.callbacks = callbacks
        self._spent = False

    def enqueue(self) -> Batch:
        if self._spent:
            raise ValueError("This batch's generator has been used up. Call batch() again.")
        self._spent = isinstance(self.members, Iterator)
        row: Batch = engine().batch(self._calls(), self.name, self.allow_failures, self.callbacks)
        return row

    async def aenqueue(self) -> Batch:
        return await sync_to_async(self.enqueue)()

    def _calls(self) -> Iterator[Call]:
        for member in self.members:
            if isinstance(member, Chain):
                yield from member.links()
            else:
                yield _member(member, "batch()")


def chain(*calls: Call | Chain | Iterable[Call | Chain]) -> Chain:
    """Jobs that run one after the other, each only if the one before it is done."""
    return Chain(call for given in calls for call in _several(given))


def batch(
    members: Iterable[Call | Chain],
    /,
    *,
    name: str = "",
    allow_failures: bool = False,
    then: Call | None = None,
    catch: Call | None = None,
    finally_: Call | None = None,
) -> PreparedBatch:
    """Calls and chains that run side by side, and are counted together."""
    if not isinstance(members, Iterable) or isinstance(members, str):
        raise TypeError("batch() takes a list or a generator of calls and chains.")
    given = {"then": then, "catch": catch, "finally_": finally_}
    callbacks = {k: _member(v, f"batch({k}=)") for k, v in given.items() if v is not None}
    return PreparedBatch(members, one_line(str(name), 255), bool(allow_failures), callbacks)


def _several(given: Any) -> Iterable[Any]:
    return given if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _member(value: object, where: str) -> Call:
    if isinstance(value, PreparedBatch):
        raise TypeError(f"{where} cannot hold a batch. Enqueue the batch from one of its jobs.")
    return require_runnable(value, where)
