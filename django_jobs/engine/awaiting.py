"""A workflow's calls in an `async def` job, where several may be under way at once."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from asgiref.sync import sync_to_async

from django_jobs.db import clock
from django_jobs.engine.workflow import Workflow
from django_jobs.exceptions import Suspended

T = TypeVar("T")


async def step(workflow: Workflow, key: str, name: str, call: Callable[[], Any]) -> Any:
    journal = workflow.journal
    with workflow.inside(key) as scope, _under_way(workflow, scope):
        if saved := await sync_to_async(journal.find)(key):
            return await sync_to_async(journal.load)(name, saved.result_json)
        started_at = await sync_to_async(clock.now)()
        result = call() if inspect.iscoroutinefunction(call) else await sync_to_async(call)()
        if inspect.isawaitable(result):
            result = await result
        await sync_to_async(journal.add_result)(key, name, result, started_at)
        return result


async def wait(workflow: Workflow, operation: Callable[[], T]) -> T:
    try:
        with _under_way(workflow, operation):
            return await sync_to_async(operation)()
    except Suspended:
        # Under asyncio.gather() this ends the job, so let the steps of other tasks be saved first.
        workflow.under_way.difference_update(workflow.scopes.get())
        while workflow.under_way:
            await asyncio.sleep(0.005)
        raise


@contextmanager
def _under_way(workflow: Workflow, work: object) -> Iterator[None]:
    workflow.under_way.add(work)
    try:
        yield
    finally:
        workflow.under_way.discard(work)
