"""What people do to jobs: retry, cancel, run now, delete, signal and wait for the result."""

from collections import Counter
from collections.abc import Callable, Collection

from django.db.models import QuerySet

from django_jobs.api.waiting import clean_name
from django_jobs.db import clock
from django_jobs.db.connection import chunks, write_transaction
from django_jobs.db.dialects import dialect
from django_jobs.engine import finalize, selection
from django_jobs.engine.results import aget_result as aget_result
from django_jobs.engine.results import get_result as get_result
from django_jobs.engine.selection import ANY, STOPPING, Action, Locked
from django_jobs.models import Batch, Job
from django_jobs.models.job_queryset import JobQuerySet
from django_jobs.models.states import ENDED, RETRIABLE, UNFINISHED, Stage, StopRequest
from django_jobs.store import rows, steps, transitions
from django_jobs.store.rows import Row
from django_jobs.store.transitions import CANCELLED, Ending
from django_jobs.store.wakeups import notify_rows
from django_jobs.workflows import batches, callbacks, chains, children, signals, waits


def retry(jobs: QuerySet[Job]) -> int:
    states = RETRIABLE | {STOPPING}
    return selection.apply(jobs, Action(_retry, states, children.unanswered_batches, states))


def cancel(jobs: QuerySet[Job], states: Collection[str] = UNFINISHED) -> int:
    """A job is cancelled only if it is in one of `states` once it has been locked."""
    wanted = UNFINISHED.intersection(states)
    return selection.apply(jobs, Action(_cancel, wanted, children.all_batches, UNFINISHED))


def run_now(jobs: QuerySet[Job]) -> int:
    """Make scheduled jobs due. It ends a workflow's sleep, but no other wait of a workflow."""
    return selection.apply(jobs, Action(_run_now, {"scheduled"}))


def skip_sleep(jobs: QuerySet[Job]) -> int:
    """`run_now` for sleeping workflows alone."""

    def skip(locked: Locked) -> int:
        return _run_now(locked._replace(chosen=[row for row in locked.chosen if row.is_waiting]))

    return selection.apply(jobs, Action(skip, {"scheduled"}))


def delete(jobs: QuerySet[Job]) -> int:
    return selection.apply(jobs, Action(_delete, ANY, children.all_batches, ANY))


def flush(jobs: QuerySet[Job]) -> int:
    """Delete those of the jobs that have ended. One that is retried meanwhile stays."""
    return selection.apply(jobs, Action(_delete, ENDED, children.all_batches, ANY))


def signal(jobs: Job | QuerySet[Job], name: str, data: object) -> int:
    name = clean_name(name, "signal()")
    data_json = signals.encode(name, data)
    ids = [jobs.pk] if isinstance(jobs, Job) else selection.ids_in(jobs, UNFINISHED)
    return signals.send(ids, name, data_json)


def cancel_batch(batch: Batch) -> int:
    # The flag is set first, so that workers start no member while the chunks are being cancelled.
    batches.set_cancelled([batch.pk], True)
    return cancel(batch.members)


def retry_batch(batch: Batch) -> int:
    count = retry(batch.members)
    with write_transaction():
        finalize.enqueue(batches.write_off_deleted(batch.pk))
    return count


def delete_batches(found: QuerySet[Batch]) -> dict[str, int]:
    """Delete batches with their jobs and none of their callbacks. Returns counts by model."""
    counts: Counter[str] = Counter()
    for ids in chunks(rows.ids_of(found)):
        Batch.objects.filter(pk__in=ids).update(callbacks_json=callbacks.dumps({}))
        counts[Job._meta.label] += delete(Job.objects.filter(batch__in=ids))
        counts[Batch._meta.label] += dialect().delete(Batch._meta.db_table, ids)
    return dict(+counts)


def exactly(ids: list[int]) -> JobQuerySet:
    """A queryset of just these jobs.

    It is sliced so that `selection.ids_in` adds no filter, which could lead the planner to another
    index than the primary key.
    """
    return Job.objects.filter(pk__in=ids).order_by("pk")[: len(ids)]


def stop(
    jobs: list[Row],
    request: int,
    ending: Ending,
    # A running job keeps its key and its place until its worker has really stopped it.
    is_left_to_worker: Callable[[Row], bool] = lambda row: row.state == "running",
) -> None:
    """End these locked jobs, or for those that run, ask their workers to stop them.

    Of several links of one chain, only the first gets this ending. The later ones are cancelled as
    stopped by it, so that retrying it brings them back.
    """
    firsts = chains.earliest(jobs)
    running = list(filter(is_left_to_worker, firsts))
    for row in running:
        if row.stop_request != StopRequest.DELETE:
            row.stop_request = request
    rows.save(running, "stop_request")
    # A link may finish before its worker hears of this, and must not start the next one then.
    finalize.end(chains.stranded_by(running), chains.STOPPED)
    finalize.end([row for row in firsts if not is_left_to_worker(row)], ending)


def _retry(locked: Locked) -> int:
    chosen = [row for row in locked.chosen if not row.chain_id]
    chosen += chains.revivable(locked.links, {row.id for row in locked.chosen})
    jobs = chosen + locked.descendants
    stopping = [row for row in jobs if row.is_stopping]
    revived = [row for row in jobs if not row.is_stopping]
    for row in stopping:
        row.stop_request = StopRequest.RESTART
    rows.save(stopping, "stop_request")
    batches.set_cancelled({row.batch_id for row in jobs if row.batch_id and row.is_current}, False)
    batches.count([(row.batch_id, row.state) for row in revived if row.is_current], step=-1)
    now = clock.now()
    for row in revived:
        transitions.revive(row, now)
    stages, moments = [row.stage for row in revived], [row.wake_at for row in revived]
    moments = transitions.one_wake_for_each_line(revived, stages, moments)
    for row, moment in zip(revived, moments, strict=True):
        transitions.wake_at(row, moment)
    rows.save(revived, *transitions.OUTCOME)
    steps.clear_progress([row.id for row in revived])
    children.reopen(revived)
    notify_rows(revived)
    return len(chosen)


def _cancel(locked: Locked) -> int:
    stop(locked.chosen, StopRequest.CANCEL, CANCELLED)
    stop(locked.descendants, StopRequest.CANCEL, children.ORPHANED)
    return len(locked.chosen)


def _run_now(locked: Locked) -> int:
    now = clock.now()
    sleepers = waits.skip_sleeps([row.id for row in locked.chosen if row.is_waiting])
    due = [row for row in locked.chosen if not row.is_waiting or row.id in sleepers]
    for row in due:
        row.run_after = now
        transitions.make_due(row, now)
    rows.save(due, *transitions.POSITION, "run_after")
    notify_rows(due)
    return len(due)


def _delete(locked: Locked) -> int:
    # The row of a running job is what holds its key or limit, so it goes once the job has stopped.
    def stays(row: Row) -> bool:
        return row.state == "running" and row.stage != Stage.OUTSIDE

    jobs = locked.chosen + locked.descendants
    unfinished = [row for row in jobs if row.state not in ENDED]
    # Marked before they end, so that no hook is enqueued for a job that is about to go.
    for row in unfinished:
        row.stop_request = StopRequest.DELETE
    rows.save(unfinished, "stop_request")
    stop(unfinished, StopRequest.DELETE, CANCELLED, stays)
    finalize.remove([row for row in jobs if not stays(row)])
    return len(locked.chosen)
