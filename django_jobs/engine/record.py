"""Writing outcomes, many at a time, each only if its claim still holds.

That condition is the fence. Each claim has a random number, which the job's row holds while it
runs. A worker that was given up for dead reports a number that the row no longer has, so its
outcome changes nothing.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from operator import attrgetter

from django.db import OperationalError

from django_jobs.api import registry
from django_jobs.concurrency import admission, breakers, topping_up
from django_jobs.db import clock
from django_jobs.db.base import Finished
from django_jobs.db.connection import short_transaction
from django_jobs.db.dialects import dialect
from django_jobs.engine import finalize, reporting
from django_jobs.models import Attempt
from django_jobs.models.states import ENDED, Stage, StopRequest
from django_jobs.store import reservations, rows, transitions
from django_jobs.store.outcomes import NOT_STARTED, Kind, Outcome, Report, is_plain
from django_jobs.store.rows import Row
from django_jobs.store.tally import Tally
from django_jobs.store.wakeups import notify_rows
from django_jobs.workflows import batches, waits


@dataclass
class Recorded:
    done: list[Report] = field(default_factory=list)
    others: list[tuple[Report, Row]] = field(default_factory=list)
    # Someone else has these rows locked. Try again.
    deferred: list[Report] = field(default_factory=list)


def record(reports: Sequence[Report], worker_name: str, tally: Tally | None = None) -> Recorded:
    """Record at most a chunk of outcomes, without waiting for a row lock.

    The attempts are counted in `tally`, which the caller saves, or else in the statistics at once.
    """
    recorded, counts = _write(reports, worker_name), tally or Tally()
    counts.add_attempts(reports, recorded.others, recorded.deferred)
    if tally is None:
        counts.save()
    return recorded


def _write(reports: Sequence[Report], worker_name: str) -> Recorded:
    """Take the cheapest way that suits all the reports.

    Jobs that are simply done need one statement, and done members of one batch also a count. Any
    other set is locked and read, and each job goes through the state machine in `_record`.
    """
    plain = all(map(is_plain, reports))
    if plain and dialect().writes_alone:
        # A locked or cancelled row is rare, and is sorted out below.
        with suppress(OperationalError):
            if _finish(reports, alone=True) == len(reports):
                return Recorded(done=list(reports))
    with short_transaction():
        if plain:
            return _record_plain(reports)
        if _finish_members(reports) == len(reports):
            return Recorded(done=list(reports))
        locked = rows.lock_with_batches({report.id for report in reports}, wait=False)
        return _record(reports, locked, worker_name)


def record_atomically(report: Report) -> bool:
    """Mark a job as done in the caller's transaction, unless it was taken away or cancelled."""
    if is_plain(report) and dialect().writes_alone:
        return bool(_finish([report], alone=True))
    locked = rows.lock_with_batches([report.id], wait=True)
    wanted = [r for r in locked if r.claim == report.claim and r.stop_request == StopRequest.NONE]
    return bool(wanted and _record([report], wanted, "").done)


def _finish_members(reports: Sequence[Report]) -> int:
    """Record many done members of one batch as plain jobs, count them, and return how many.

    Without this, the benchmark's batch drains at a fraction of the plain rate.
    """
    if len(reports) < 10 or not dialect().writes_alone:
        return 0
    if any(report.outcome.kind is not Kind.DONE or report.outcome.has_hook for report in reports):
        return 0
    if (batch_id := batches.lock_sole([report.id for report in reports])) is None:
        return 0
    count = _finish(reports, alone=True)
    finalize.count_members([(batch_id, "done")] * count)
    return count


def _record_plain(reports: Sequence[Report]) -> Recorded:
    lock = dialect().for_update(wait=False)
    claims = dict(rows.select("id, claim", [report.id for report in reports], lock))
    done = [report for report in reports if claims.get(report.id) == report.claim]
    _finish(done)
    return Recorded(done, [], _still_claimed([r for r in reports if r.id not in claims]))


def _record(reports: Sequence[Report], locked: list[Row], worker_name: str) -> Recorded:
    by_id, now, offset = {row.id: row for row in locked}, clock.now(), clock.monotonic_offset()
    recorded = Recorded(deferred=_still_claimed([r for r in reports if r.id not in by_id]))
    attempts = [
        (row, report)
        for report in reservations.put_back_unmarked(reports)
        if (row := by_id.get(report.id)) and row.claim == report.claim
    ]
    unstarted = (row for row, report in attempts if report.outcome.kind is Kind.UNSTARTED)
    fallen = batches.falling_with_their_batch(unstarted)
    excused = breakers.count(attempts)
    waiting = waits.of([row.id for row, r in attempts if r.outcome.kind is Kind.SUSPENDED], now)
    changed, ran, released, history = [], [], [], []
    for row, report in attempts:
        outcome, was_admitted = report.outcome, row.stage == Stage.ADMITTED
        if report.started:
            row.started_at = datetime.fromtimestamp((report.started + offset) / 1e9, UTC)
        if outcome.kind is Kind.DONE:
            transitions.finish(row)
            recorded.done.append(report)
        else:
            ended_at = datetime.fromtimestamp((report.ended + offset) / 1e9, UTC)
            number, started_at = row.earlier_attempts + row.attempts, row.started_at or ended_at
            if row.id in fallen:
                transitions.refund_unstarted(row)
                transitions.end(row, fallen[row.id], now)
            elif outcome.kind is Kind.SUSPENDED and not row.stop_request:
                transitions.suspend(row, waiting.get(row.id), now)
            elif row.id in excused:
                transitions.excuse(row, outcome, now)
                history.append(_attempt(row, outcome, number, worker_name, started_at, ended_at))
            elif transitions.apply(row, outcome, registry.options_of(row.name), now):
                history.append(_attempt(row, outcome, number, worker_name, started_at, ended_at))
            row.finished_at = ended_at if row.state in ENDED else None
            recorded.others.append((report, row))
        changed.append(row)
        if was_admitted:
            # Even a job that is only put back is released, since other queues' jobs may wait for
            # it.
            released.append(row)
            if outcome.kind not in NOT_STARTED:
                ran.append(row)

    _finish(recorded.done)
    rows.save([row for _, row in recorded.others], *transitions.OUTCOME)
    Attempt.objects.bulk_create(history)
    failed = {attempt.job_id for attempt in history}
    reporting.after_commit(row for row in changed if row.id in failed and row.state not in ENDED)
    admission.release(released, ran, topping_up.postponed(released))
    notify_rows(r for r in changed if r.state not in ENDED and (r.wake_at or not r.is_waiting))
    finalize.follow_up([row for row in changed if row.state in ENDED])
    return recorded


def _finish(reports: Sequence[Report], alone: bool = False) -> int:
    if not reports:
        return 0
    reports = sorted(reports, key=attrgetter("id"))
    fields = ("id", "claim", "started", "ended", "outcome.result_json")
    jobs = Finished(*(list(map(attrgetter(name), reports)) for name in fields))
    return dialect().finish(jobs, clock.monotonic_offset(), alone)


def _still_claimed(reports: list[Report]) -> list[Report]:
    claims = dict(rows.select("id, claim", [report.id for report in reports]))
    return [report for report in reports if claims.get(report.id) == report.claim]


def _attempt(
    row: Row, outcome: Outcome, number: int, worker: str, started: datetime, ended: datetime
) -> Attempt:
    return Attempt(
        job_id=row.id,
        number=number,
        worker_name=worker,
        started_at=started,
        finished_at=ended,
        exception_path=outcome.exception_path,
        error=row.last_error,
        traceback=outcome.traceback,
    )
