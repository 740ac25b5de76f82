"""Locking the jobs that someone has chosen, a chunk to a transaction, with their relatives.

A job's relatives are the open links of its chain, and its descendants if it is a workflow. They are
found without a lock and then locked with it, all in the one order of `store/`.
"""

from bisect import bisect_right
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from django.db import OperationalError
from django.db.models import Q, QuerySet

from django_jobs.db.connection import CHUNK_ROWS, chunks, current, write_transaction
from django_jobs.db.errors import is_deadlock
from django_jobs.internals import querysets
from django_jobs.models import Job
from django_jobs.models.states import State, StopRequest
from django_jobs.store import rows
from django_jobs.store.rows import Row
from django_jobs.workflows import chains, children

ANY = frozenset(State.values)
# Among an action's states, this stands for running jobs that have been cancelled.
STOPPING = "stopping"


class Locked(NamedTuple):
    chosen: list[Row]
    # The links of their chains that are not done.
    links: list[Row]
    # Those of their descendants that the action applies to, and that were not chosen themselves.
    descendants: list[Row]


class Action(NamedTuple):
    # Returns how many of the chosen jobs it changed.
    run: Callable[[Locked], int]
    states: Collection[str]
    # Where to look for descendants, if the action passes to them, and in which states.
    batches_of: children.BatchFinder | None = None
    descendant_states: Collection[str] = ()


def ids_in(jobs: QuerySet[Job], states: Collection[str]) -> Sequence[int]:
    """The ids of the jobs, in order. Some may be in other states than these."""
    # An annotation may be a window over the other rows.
    if querysets.is_relative(jobs) or querysets.has_annotations(jobs):
        return rows.ids_of(jobs)
    wanted = Q() if states == ANY else Q(state__in=sorted(ANY.intersection(states)))
    if STOPPING in states:
        wanted |= Q(state="running", stop_request=StopRequest.CANCEL)
    return rows.ids_of(jobs.filter(wanted).order_by())


def apply(jobs: QuerySet[Job], action: Action) -> int:
    selection = ids_in(jobs, action.states)
    if len(selection) > CHUNK_ROWS and not current().get_autocommit():
        # The caller's transaction keeps each chunk's locks, so the order must hold across chunks.
        with write_transaction():
            rows.reserve([*selection, *_descendants(selection, action)])
    return sum(_apply_to_chunk(ids, selection, action) for ids in chunks(selection))


def _apply_to_chunk(ids: list[int], selection: Sequence[int], action: Action) -> int:
    while True:
        try:
            with write_transaction():
                return action.run(_lock(ids, selection, action))
        except OperationalError as error:
            # A transaction of the project's may hold some of these jobs, in any order.
            if not (is_deadlock(error) and current().get_autocommit()):
                raise


def _lock(ids: list[int], selection: Sequence[int], action: Action) -> Locked:
    found = rows.select("id, chain_id, state, stop_request", ids)
    wanted = {job_id: chain for job_id, chain, *how in found if _is_in(action.states, *how)}
    roots = _descendants(wanted, action)
    family = {*wanted, *chains.open_ids(set(wanted.values()) - {None}), *roots}
    if len(roots) > CHUNK_ROWS:
        rows.reserve(family)
    locked = rows.lock_with_batches(family, wait=True)
    # Relatives go together, also those that belong to a later chunk of the selection.
    chosen = {
        row.id: row
        for row in locked
        if _is_in(action.states, row.state, row.stop_request) and _is_among(row.id, selection)
    }
    descendants = [
        row
        for row in locked
        if roots.get(row.id) in chosen
        and row.id not in chosen
        and _is_in(action.descendant_states, row.state, row.stop_request)
    ]
    links = [row for row in locked if row.chain_id and row.state != "done"]
    return Locked(list(chosen.values()), links, descendants)


def _descendants(ids: Collection[int], action: Action) -> dict[int, int]:
    """Each descendant that may need the action, with the job that it descends from."""
    found = children.descendants(ids, action.batches_of) if action.batches_of else {}
    # Done is the one state that cannot change before we have the lock.
    with_done = "done" in action.descendant_states
    return {i: child.root_id for i, child in found.items() if with_done or child.state != "done"}


def _is_in(states: Collection[str], state: str, stop_request: int) -> bool:
    is_stopping = state == "running" and stop_request == StopRequest.CANCEL
    return state in states or (is_stopping and STOPPING in states)


def _is_among(job_id: int, selection: Sequence[int]) -> bool:
    return selection[bisect_right(selection, job_id) - 1] == job_id
