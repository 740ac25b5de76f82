"""`each()`: a loop over a queryset that saves how far it has come.

An item is finished when the loop asks for the next. The position is the key of the last finished
item, and most items cost no query: the database is needed only for a new chunk or to save.
"""

import time
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, Protocol, Self, cast

from django.db.models import QuerySet

from django_jobs.engine import awaiting
from django_jobs.engine.workflow import ItemScope, Workflow
from django_jobs.models import Step
from django_jobs.serialization import codec
from django_jobs.workflows.paging import Pages

# Seconds between two saves of the position.
SAVE_EVERY = 0.5


class Host(Protocol):
    """What a loop needs of the running job."""

    @property
    def should_yield(self) -> bool: ...

    def set_timeout(self, seconds: float | None) -> None: ...

    def progress(self, done: int, total: int) -> None: ...


@dataclass
class Position:
    total: int
    # Rows that are added after `last` are left out, or a loop that adds rows would never end.
    last: Any
    done: int = 0
    after: Any = None
    # The key of the item in which the job began to wait. It goes on there, even if its own work
    # has taken that row out of the queryset.
    held: Any = None
    # The key of the item that this run is working on.
    current: Any = None


class Loop:
    def __init__(
        self, job: Host, workflow: Workflow, name: str, queryset: QuerySet[Any, Any]
    ) -> None:
        self._job, self._workflow, self._name = job, workflow, name
        self._key = workflow.key(Step.Kind.EACH, name)
        self._pages = Pages(queryset)
        self._position: Position | None = None
        self._chunk: deque[tuple[Any, Any]] = deque()
        self._save_by = 0.0
        self._is_over = False
        self._is_outermost = not any(
            isinstance(scope, _Item) and scope() for scope in workflow.scopes.get()
        )
        self._scope = _Item(self)

    def __iter__(self) -> _Iterator:
        iterator = _Iterator(self)
        self._scope.owner = weakref.ref(iterator)
        return iterator

    __aiter__ = __iter__

    def __next__(self) -> Any:
        if self._finish_item():
            self._visit_database()
        if self._is_over:
            raise StopIteration
        return self._start_item()

    async def __anext__(self) -> Any:
        if self._finish_item():
            await awaiting.wait(self._workflow, self._visit_database)
        if self._is_over:
            raise StopAsyncIteration
        return self._start_item()

    @property
    def place(self) -> str:
        current = self._position.current if self._position else None
        return "" if current is None else f"{self._key} {codec.dumps(current)}"

    def _finish_item(self) -> bool:
        """Returns whether the database is needed before the next item."""
        self._workflow.stay_suspended()
        if (position := self._position) and position.current is not None:
            position.after, position.current, position.held = position.current, None, None
            position.done += 1
            self._report(position)
        is_due = not self._chunk or time.monotonic() >= self._save_by or self._job.should_yield
        return is_due and not self._is_over

    def _start_item(self) -> Any:
        self._job.set_timeout(None)
        scopes = self._workflow.scopes.get()
        if self._scope not in scopes:
            self._workflow.scopes.set((*(scope for scope in scopes if scope()), self._scope))
        cast(Position, self._position).current, item = self._chunk.popleft()
        return item

    def _visit_database(self) -> None:
        workflow = self._workflow
        workflow.require_no_transaction("each")
        position = self._position = self._position or self._open()
        if self._is_over:
            return
        if not self._chunk and position.held is not None:
            self._chunk.extend(self._pages.read_again(position.held))
        if not self._chunk and position.last is not None:
            self._chunk.extend(self._pages.read(position.after, position.last))
        if not self._chunk:
            self._is_over, position.total = True, position.done
            workflow.savers.pop(self._key, None)
            _save(workflow, self._key, position, Step.State.DONE)
            workflow.forget_items(self._scope)
            self._report(position)
            self._job.set_timeout(None)
        elif (must_yield := self._job.should_yield) or time.monotonic() >= self._save_by:
            _save(workflow, self._key, position)
            workflow.forget_items(self._scope)
            self._save_by = time.monotonic() + SAVE_EVERY
            if must_yield:
                workflow.suspend()

    def _open(self) -> Position:
        workflow, journal = self._workflow, self._workflow.journal
        # An earlier loop of this name, which the job left by an exception, may be ahead of its row.
        if save := workflow.savers.get(self._key):
            save()
        if step := journal.find(self._key):
            position = Position(**codec.loads(step.result_json or ""))
            self._is_over = step.state == Step.State.DONE
        else:
            position = Position(*self._pages.bounds())
            text = journal.dump(self._name, asdict(position))
            journal.add(self._key, Step.Kind.EACH, self._name, Step.State.OPEN, result_json=text)
        if not self._is_over:
            workflow.savers[self._key] = partial(_save, workflow, self._key, position)
            self._save_by = time.monotonic() + SAVE_EVERY
            self._report(position)
        return position

    def _report(self, position: Position) -> None:
        if self._is_outermost:
            self._job.progress(position.done, max(position.total, position.done))


class _Iterator:
    """What a `for` statement holds, and drops at a `break` even if the job keeps the loop."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return next(self._loop)

    async def __anext__(self) -> Any:
        return await anext(self._loop)

    @property
    def place(self) -> str:
        return self._loop.place


class _Item(ItemScope):
    """The scope of a loop's current item. It ends when the job drops the loop's iterator."""

    def __init__(self, loop: Loop) -> None:
        self.owner: Callable[[], Loop | _Iterator | None] = weakref.ref(loop)

    def __call__(self) -> str:
        owner = self.owner()
        return owner.place if owner else ""


def _save(workflow: Workflow, key: str, position: Position, state: str = Step.State.OPEN) -> None:
    saved = asdict(position)
    if (current := saved.pop("current")) is not None and workflow.is_suspended:
        saved["held"] = current
    workflow.journal.change(key, state, result_json=codec.dumps(saved))
