"""A workflow's calls in an `async def` job, where several may be under way at once.

The exception that suspends a job ends all of its tasks. So a task that has to wait holds it back
until the others have gone as far as they can, or a wait could block the very work that ends it.
"""

import asyncio
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from asgiref.sync import sync_to_async

from django_jobs.db import clock
from django_jobs.engine.workflow import Workflow
from django_jobs.exceptions import Suspended

# Seconds that another task may spend between two of its steps and waits before it is cut off.
GRACE = 0.05


async def step(workflow: Workflow, key: str, name: str, call: Callable[[], Any]) -> Any:
    journal = workflow.journal
    with workflow.inside(key) as scope, _under_way(workflow, scope):
        if saved := await sync_to_async(journal.find)(key):
            return await sync_to_async(journal.load)(name, saved.result_json)
        started_at = await sync_to_async(clock.now)()
        result = call() if inspect.iscoroutinefunction(call) else await sync_to_async(call)()
        if inspect.isawaitable(result):
            result = await result
        if scope not in workflow.under_way:
            # The function swallowed a suspension, and so has not finished.
            workflow.suspend()
        await sync_to_async(journal.add_result)(key, name, result, started_at)
        return result


async def wait[T](workflow: Workflow, operation: Callable[[], T], in_subtask: bool = False) -> T:
    try:
        with _under_way(workflow, operation):
            return await sync_to_async(operation)()
    except Suspended:
        workflow.abandon_steps()
    if in_subtask or workflow.under_way:
        await _until_idle(workflow)
    return workflow.suspend()


async def _until_idle(workflow: Workflow) -> None:
    ended = None
    while workflow.under_way or workflow.ended != ended:
        ended = workflow.ended
        await asyncio.sleep(GRACE)
        workflow.stay_suspended()
        # This takes its turn in the job's thread, after any query that another task has under way.
        await sync_to_async(lambda: None)()


@contextmanager
def _under_way(workflow: Workflow, work: object) -> Iterator[None]:
    workflow.under_way.add(work)
    try:
        yield
    finally:
        workflow.under_way.discard(work)
        workflow.ended += 1
