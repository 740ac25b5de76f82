"""What follows when jobs end. Every way to end leads here, in the same transaction.

One job's end can end others: the later links of its chain, or the rest of its batch. The features
only say which, and this module works through them until none is left.

The caller has locked the jobs that it passes in, and before them their batches.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from django_jobs.api.calls import Call
from django_jobs.concurrency import admission
from django_jobs.db import clock
from django_jobs.engine import failures, hooks, on_enqueue
from django_jobs.models.states import Reason, Stage, StopRequest
from django_jobs.store import rows, tally, transitions
from django_jobs.store.rows import Row
from django_jobs.store.transitions import Ending
from django_jobs.workflows import batches, chains, children, signals, waits


class Work:
    """The jobs that are still to be ended."""

    def __init__(self) -> None:
        self._to_end: dict[Ending, list[Row]] = defaultdict(list)

    def end(self, jobs: Iterable[Row], ending: Ending) -> None:
        self._to_end[ending].extend(jobs)

    def run(self, ended: Sequence[Row] = ()) -> None:
        """Follow up the jobs whose end is already saved, and end those on the list."""
        deleted: list[Row] = []
        cancelled: list[int] = []
        while ended := [*ended, *self._end_listed()]:
            deleted += [row for row in ended if row.stop_request == StopRequest.DELETE]
            cancelled += [r.id for r in ended if r.state == "cancelled" and _has_run(r)]
            self._follow_up(ended)
            ended = []
        if children.still_going(cancelled):
            # Locking the children here would break the lock order, so promotion cancels them.
            waits.look_again(cancelled)
        remove(deleted)

    def _end_listed(self) -> list[Row]:
        listed, self._to_end = self._to_end, defaultdict(list)
        jobs = [row for same in listed.values() for row in same]
        admission.release([row for row in jobs if row.stage != Stage.OUTSIDE])
        for ending, same in listed.items():
            now = clock.now()
            for row in same:
                transitions.end(row, ending, now)
        rows.save(jobs, *transitions.ENDING)
        tally.count_endings(jobs)
        return jobs

    def _follow_up(self, ended: Sequence[Row]) -> None:
        failures.alert([row for row in ended if row.state == "failed"])
        enqueue(hooks.calls_for(ended))

        signals.forward(ended)

        links = [row for row in ended if row.chain_id]
        finished_chains = chains.follow(links)
        stops = [row for row in links if row.state != "done" and row.reason != Reason.CHAIN_STOPPED]
        self.end(chains.stranded_by(stops), chains.STOPPED)

        loners = [(row.batch_id, row.state) for row in ended if row.is_current and not row.chain_id]
        for batch_id in count_members(loners + finished_chains):
            self.end(batches.members_to_cancel(batch_id), batches.STOPPED)


def follow_up(ended: Sequence[Row]) -> None:
    """For jobs whose end is already saved."""
    Work().run(ended)


def end(jobs: Iterable[Row], ending: Ending) -> None:
    """End jobs without an attempt."""
    work = Work()
    work.end(jobs, ending)
    work.run()


def enqueue(calls: Iterable[Call]) -> None:
    """Store calls that follow from a job's end. One that a middleware refuses fails."""
    for row, ending in on_enqueue.store_unattended(calls):
        end([row], ending)


def count_members(endings: Iterable[chains.Member]) -> list[int]:
    """Count members that have ended, and return the batches that a failure has just stopped."""
    counted = batches.count(endings)
    enqueue(counted.callbacks)
    waits.wake(counted.parents)
    return counted.just_stopped


def remove(jobs: Sequence[Row]) -> None:
    children.remember(jobs)
    rows.remove([row.id for row in jobs])


def _has_run(row: Row) -> bool:
    return bool(row.started_at or row.was_started)
