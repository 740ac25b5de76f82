"""One run of a workflow: each call returns its saved answer, does its work, or suspends the job.

Answers go by name. `step` and `each` run once for each name, and inside an `each` once for each
item. A wait or a call of children is also told apart by how often its name has come up, so that it
can stand in any loop. A resumed job skips finished steps and items, and the calls inside them, so
those are counted within their step or item.
"""

import asyncio
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NoReturn, Protocol

from django_jobs.api.calls import Call
from django_jobs.db import clock
from django_jobs.db.connection import write_transaction
from django_jobs.db.dialects import dialect
from django_jobs.engine.gathering import enqueue_children
from django_jobs.exceptions import Fail, JobFailed, Suspended, WaitTimeoutError
from django_jobs.internals.transactions import open_blocks
from django_jobs.models import Step
from django_jobs.models.fields import to_utc
from django_jobs.models.states import ENDED
from django_jobs.store.claims import ClaimedJob
from django_jobs.store.steps import Saved
from django_jobs.utils.text import digest
from django_jobs.workflows import children, results, signals
from django_jobs.workflows.journal import Journal, lose

Kind, State = Step.Kind, Step.State
# A moment, or seconds from now.
When = datetime | float
_UNFINISHED = (State.WAITING, State.OPEN)


class Scope(Protocol):
    def __call__(self) -> str:
        """What tells this step or item from others. It is empty once the job has left it."""


class ItemScope:
    """The scope of a loop's current item."""

    def __call__(self) -> str:
        raise NotImplementedError


class Workflow:
    def __init__(self, claimed: ClaimedJob, claim: int, outer_blocks: dict[str, int]) -> None:
        """`outer_blocks` counts the `atomic()` blocks of each database that are not the job's."""
        self.claimed, self._outer_blocks = claimed, outer_blocks
        self.journal = Journal(claimed, claim)
        # Whether it has to wait, and whether its code has been told. In an `async def` job, the
        # other tasks go on between the two.
        self.is_suspended = self.is_unwinding = False
        # The steps and loops that the code is inside. Each asyncio task has its own.
        self.scopes: ContextVar[tuple[Scope, ...]] = ContextVar("django_jobs.scopes", default=())
        # For each loop that is under way, what saves its position.
        self.savers: dict[str, Callable[[], None]] = {}
        # In an `async def` job, the steps and waits that are under way, and how many have ended.
        self.under_way: set[object] = set()
        self.ended = 0
        # The steps and inner loops of items, by key, with their names and the loops around them.
        self._of_items: dict[str, tuple[str, list[Scope]]] = {}
        self._seen: Counter[str] = Counter()
        self._awaited: set[str] = set()
        self._last_task: dict[str, asyncio.Task[Any]] = {}

    def key(self, kind: str, name: str, task: asyncio.Task[Any] | None = None) -> str:
        """The key of the step that this call stands for. `task` is one that the job has started."""
        self.stay_suspended()
        scopes = [scope for scope in self.scopes.get() if scope()]
        items: list[Scope] = [scope for scope in scopes if isinstance(scope, ItemScope)]
        if kind == Kind.STEP and not items:
            return digest(name)
        place = json.dumps([kind, name, *(s() for s in (items if kind == Kind.STEP else scopes))])
        if kind in (Kind.STEP, Kind.EACH):
            key = digest(f"\0{place}")
            if items:
                self._of_items[key] = (name, items)
            return key
        if task:
            # Tasks come to a name in a different order on each run, and would swap their answers.
            if (other := self._last_task.get(place, task)) is not task and not other.done():
                raise Fail(f"Two tasks use the name {name!r} at once. Give each a name of its own.")
            self._last_task[place] = task
        self._seen[place] += 1
        return digest(f"\0{place}{self._seen[place]}")

    @contextmanager
    def inside(self, key: str) -> Iterator[Scope]:
        """The scope of a step's function."""
        scope = partial(str, key)
        token = self.scopes.set((*self.scopes.get(), scope))
        try:
            yield scope
        finally:
            self.scopes.reset(token)

    def step(self, key: str, name: str, call: Callable[[], Any]) -> Any:
        if saved := self.journal.find(key):
            return self.journal.load(name, saved.result_json)
        started_at = clock.now()
        with self.inside(key):
            result = call()
        # The function may have swallowed a suspension, and then has not finished.
        self.stay_suspended()
        self.journal.add_result(key, name, result, started_at)
        return result

    def sleep(self, key: str, name: str, until: When) -> None:
        self.require_no_transaction("sleep")
        if (step := self.journal.find(key)) is None:
            due = _moment(until)
            state = State.WAITING if due > clock.now() else State.DONE
            step = self.journal.add(key, Kind.SLEEP, name, state, due_at=due)
        elif step.state in _UNFINISHED and self._has_passed(step):
            step = self.journal.change(key, State.DONE)
        if step.state in _UNFINISHED:
            self._wait(key, step)

    def wait_for(self, key: str, name: str, timeout: When | None) -> Any:
        self.require_no_transaction("wait_for")
        step = self.journal.find(key)
        if step is None or step.state in _UNFINISHED:
            step = self._take_signal(key, name, step, timeout)
        if step.state in _UNFINISHED:
            self._wait(key, step)
        if step.state != State.DONE:
            raise _from_step(WaitTimeoutError(f"The signal {name!r} did not come in time."), key)
        return self.journal.load(name, step.result_json)

    def gather(
        self, key: str, kind: str, name: str, calls: Iterable[Call], return_exceptions: bool
    ) -> list[Any]:
        self.require_no_transaction(kind)
        step = self.journal.find(key)
        if step is None:
            step = self._enqueue(key, kind, name, calls)
            if step.state == State.WAITING:
                self._wait(key, step)
        summary = json.loads(step.result_json or "")
        found = children.read(self.claimed.id, step.batch_id or 0, summary["total"])
        if step.state in _UNFINISHED:
            if any(child.state not in ENDED for child in found):
                self._wait(key, step)
            # Saved, so that a child which is retried later cannot change the path that we took.
            summary["failed"] = [child.id for child in found if child.state != "done"]
            state = State.FAILED if summary["failed"] else State.DONE
            self.journal.change(key, state, result_json=json.dumps(summary))
        ids = summary["failed"] if return_exceptions else summary["failed"][:1]
        errors = {i: _from_step(JobFailed(job), key) for i, job in children.as_jobs(ids).items()}
        if errors and not return_exceptions:
            raise errors[ids[0]]
        return [
            errors.get(child.id)
            or self.journal.load(name, results.require(child.id, child.result_json))
            for child in found
        ]

    def forget_items(self, loop: ItemScope) -> None:
        """Delete the steps of a loop's items, once its saved position has passed them."""
        spent = {key: name for key, (name, loops) in list(self._of_items.items()) if loop in loops}
        for key in spent:
            del self._of_items[key]
            self.savers.pop(key, None)
        if spent:
            self.journal.discard(spent)

    def suspend(self) -> NoReturn:
        self.is_suspended = self.is_unwinding = True
        self.abandon_steps()
        raise Suspended("The job has to wait. Do not catch this exception.")

    def abandon_steps(self) -> None:
        """The steps that the code is inside cannot finish in this run."""
        self.under_way.difference_update(self.scopes.get())

    def stay_suspended(self) -> None:
        """Nothing more may be saved by a job that has swallowed its suspension."""
        if self.is_unwinding:
            self.suspend()

    def require_no_transaction(self, method: str) -> None:
        blocks = open_blocks().items()
        if any(count > self._outer_blocks.get(alias, 0) for alias, count in blocks):
            raise Fail(
                f"{method}() cannot be used inside transaction.atomic(), since a job that waits "
                "leaves the block and rolls it back. End the block first."
            )

    def conclude(self, error: BaseException | None, is_final: bool) -> None:
        """Save what the run leaves behind when it suspends or raises.

        That is each loop's position and, if the job fails for good, which steps' failures caused
        that, so that a retry takes those steps again.
        """
        for save in list(self.savers.values()):
            save()
        if self.is_suspended:
            # A wait that this run did not come to, as after a deploy, must not wake the job.
            for key, step in list(self.journal.saved.items()):
                if step.state == State.WAITING and key not in self._awaited:
                    self.journal.change(key, State.OPEN)
        elif is_final:
            for key in set(_steps_behind(error, set())) & self.journal.saved.keys():
                self.journal.change(key, State.UNCAUGHT)

    def _wait(self, key: str, step: Saved) -> NoReturn:
        """Whoever called the operation catches this exception, and calls `suspend`."""
        if step.state != State.WAITING:
            self.journal.change(key, State.WAITING)
        self._awaited.add(key)
        self.is_suspended = True
        raise Suspended

    def _has_passed(self, step: Saved) -> bool:
        # `run_jobs(scheduled=True)` starts a job ahead of its `run_after`, as if that had come.
        now = max(clock.now(), clock.read(self.claimed.run_after))
        return step.due_at is not None and step.due_at <= now

    def _take_signal(self, key: str, name: str, step: Saved | None, timeout: When | None) -> Saved:
        def save(state: str, **columns: Any) -> Saved:
            if step:
                return self.journal.change(key, state, **columns)
            return self.journal.add(key, Kind.SIGNAL, name, state, **wait, **columns)

        due = None if timeout is None else _moment(timeout)
        wait = {"due_at": due, "signal_hash": digest(name)}
        is_overdue = due is not None and due <= clock.now()
        # Most waits begin before their signal comes, and then one statement does.
        is_new = step is None and not is_overdue and dialect().writes_alone
        if is_new and (added := self.journal.add_unless_signalled(key, name, **wait)):
            return added
        if step and dialect().writes_alone:
            if data := signals.deliver_at_once(self.claimed.id, self.journal.claim, key, name):
                return self.journal.keep(key, {"state": State.DONE, "result_json": data})
        elif signal := signals.oldest(self.claimed.id, name):
            with write_transaction():
                if not signals.remove(signal):
                    lose()
                return save(State.DONE, result_json=signal.data_json)
        if step is None:
            return save(State.FAILED if is_overdue else State.WAITING)
        return save(State.FAILED) if self._has_passed(step) else step

    def _enqueue(self, key: str, kind: str, name: str, calls: Iterable[Call]) -> Saved:
        """The children and the step commit together, so the children are enqueued once."""
        with write_transaction():
            batch = enqueue_children(self.claimed, name, calls)
            summary = json.dumps({"total": batch.total, "failed": []})
            state = State.WAITING if batch.total else State.OPEN
            return self.journal.add(key, kind, name, state, batch_id=batch.pk, result_json=summary)


def _moment(when: When) -> datetime:
    return to_utc(when) if isinstance(when, datetime) else clock.now() + timedelta(seconds=when)


def _from_step(error: Fail, key: str) -> Fail:
    error.step_key = key
    return error


def _steps_behind(error: BaseException | None, seen: set[int]) -> Iterator[str]:
    """The steps whose failure this error passes on. An error in a handler passes on none."""
    if error is None or id(error) in seen:
        return
    seen.add(id(error))
    if isinstance(error, Fail) and error.step_key:
        yield error.step_key
        return
    causes = [error.__cause__, error.__context__ if isinstance(error, Fail) else None]
    for cause in (*causes, *(error.exceptions if isinstance(error, BaseExceptionGroup) else ())):
        yield from _steps_behind(cause, seen)
