"""Refusing to wait for a task that no worker can see until the waiting transaction commits."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, wraps
from typing import Any

from celery.result import AsyncResult, ResultSet

from django_jobs.db.connection import current


@dataclass(frozen=True)
class _Uncommitted:
    """An `on_commit` callback that does nothing. Django forgets it at a commit or a rollback."""

    task_id: str

    def __call__(self) -> None:
        pass


def note_uncommitted(task_id: str) -> None:
    if (db := current()).in_atomic_block:
        db.on_commit(_Uncommitted(task_id))


@cache
def guard_waits() -> None:
    """Celery has no hook before a wait, so its methods are wrapped."""
    for kind, names in ((AsyncResult, ("get", "wait")), (ResultSet, ("join", "join_native"))):
        for name in names:
            setattr(kind, name, _guarded(getattr(kind, name)))


def _guarded(wait: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(wait)
    def guarded(result: Any, *args: Any, **kwargs: Any) -> Any:
        callbacks = (callback for _, callback, _ in current().run_on_commit)
        ids = {callback.task_id for callback in callbacks if isinstance(callback, _Uncommitted)}
        would_wait = ids and not getattr(result, "ignored", False)
        # In a test, run_jobs() may have run the task inside this very transaction.
        if would_wait and not ids.isdisjoint(_task_ids(result)) and not result.ready():
            raise RuntimeError(
                "This task was sent in a transaction that is still open, so no worker can see it "
                "and its result would never come. Wait for it after the atomic() block, or in a "
                "view with @transaction.non_atomic_requests. In a test, call run_jobs() first."
            )
        return wait(result, *args, **kwargs)

    return guarded


def _task_ids(result: Any) -> Iterator[str]:
    """The ids of a result, its members, and those that come before it in a chain."""
    while result is not None:
        yield getattr(result, "id", "")
        for member in getattr(result, "results", None) or ():
            yield from _task_ids(member)
        result = result.parent
