"""Running jobs in the caller's thread and transaction, for tests and the sync driver."""

import contextvars
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from django.conf import settings
from django.db import OperationalError
from django.utils import timezone, translation

from django_jobs.api import current_job
from django_jobs.concurrency import starts
from django_jobs.concurrency.admission import Hurry
from django_jobs.db.connection import current, write_transaction
from django_jobs.db.errors import is_deadlock
from django_jobs.engine import execute, promote, record, reporting
from django_jobs.engine.running_job import RunningJob
from django_jobs.exceptions import Fail
from django_jobs.internals.transactions import commit_callbacks, open_blocks, take_commit_callbacks
from django_jobs.models import Job
from django_jobs.models.workers import INLINE
from django_jobs.signals import ran_inline
from django_jobs.store import claims
from django_jobs.store.outcomes import NO_ROOM, Kind, Outcome, Report


class Ran(NamedTuple):
    job_id: int
    name: str
    state: str
    error: BaseException | None


def most_runs(follow_ups: int) -> int:
    """How many runs are plausible for the jobs that wait now. More of them is an endless loop."""
    return Job.objects.filter(finished_at=None).count() * 10 + follow_ups


def run_due(
    serves: Callable[[str], bool], scheduled: bool, timeouts: bool = False
) -> Iterator[Ran]:
    """Run jobs one by one until none is due. With `scheduled`, delays pass in their order.

    Only with `timeouts` does that include the timeout of a wait for a signal, and the timer of an
    `At`. Otherwise every such wait would time out before its signal could be sent.
    """
    execute.start()
    cursor, hurry = claims.QueueCursor(serves=serves), Hurry(serves, timeouts)
    while True:
        cursor.poll()
        if cursor.is_due and promote.promote_due():
            continue
        claim = claims.new_claim()
        try:
            claimed_jobs = cursor.claim(1, claim, None)
        except OperationalError as error:
            if current().in_atomic_block or not is_deadlock(error):
                raise
            # It has lost a race with another caller, and has taken nothing.
            continue
        if claimed_jobs:
            starts.renew(claimed_jobs)
            if starts.check(claimed_jobs, hurry=scheduled).refused:
                record.record([Report(claimed_jobs[0].id, claim, 0, 0, NO_ROOM)], INLINE)
            else:
                yield _run(RunningJob(claimed_jobs[0], claim))
        elif not (scheduled and cursor.wake_at and promote.promote_due(hurry)):
            ran_inline.send(Job)
            return


def _run(job: RunningJob) -> Ran:
    db = current()
    enclosed = db.in_atomic_block
    with translation.override(settings.LANGUAGE_CODE), timezone.override(None):
        outcome = contextvars.copy_context().run(_run_afresh, job, enclosed)
    if outcome.kind is Kind.UNKNOWN:
        # There is no deploy to wait for: this process's code is the only code.
        outcome = outcome._replace(kind=Kind.FATAL)
    job.save_progress()
    claimed, state = job.claimed, "done"
    report = Report(claimed.id, job.claim, job.started, time.monotonic_ns(), outcome, claimed.name)
    report = report._replace(queue_name=claimed.queue_name, due=claimed.run_after)
    while (recorded := record.record([report], INLINE)).deferred:
        time.sleep(0.01)
    for _, row in recorded.others:
        state = row.state
    if isinstance(job.error, KeyboardInterrupt):
        raise job.error
    if state == "failed":
        ran_inline.send(Job)
    error = job.error or (Fail(recorded.others[0][1].last_error) if state == "failed" else None)
    return Ran(claimed.id, claimed.name, state, error)


def _run_afresh(job: RunningJob, enclosed: bool) -> Outcome:
    current_job.trail.set(())
    current_job.suppressed.set(())
    if not enclosed:
        job.outer_blocks = open_blocks()
        return execute.run(job)
    # Inside a test's transaction, a job's database error must not take the test down with it,
    # and its on_commit callbacks would otherwise never run.
    db = current()
    waiting = len(commit_callbacks(db))
    with write_transaction():
        job.outer_blocks = open_blocks()
        outcome = execute.run(job)
        if db.vendor == "postgresql" and not db.is_usable():
            db.set_rollback(True)
    for callback, robust in take_commit_callbacks(db, waiting):
        try:
            callback()
        except Exception as error:
            reporting.error_after_commit(job, error)
            job.error = job.error or (None if robust else error)
    return outcome
