"""The state machine. Every change to a `Row`'s `state`, `stage` and `wake_at` is in this file.

The functions change a locked `Row` in memory, and the caller saves it. Three moves are too hot for
that and are made in SQL: `CLAIM` and `FINISH` in `db/base.py`, and a signal's `MAKE_DUE`. A test
holds those statements, and the diagram in docs/architecture.md, to `MOVES`.

An attempt is charged at the claim, so a job that kills its whole machine still runs out of
attempts. `apply` refunds it if the job never started, or was stopped through no fault of its own.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from django_jobs.api.calls import Call
from django_jobs.api.options import Options
from django_jobs.models.states import Reason, Stage, StopRequest
from django_jobs.store import crashes
from django_jobs.store.failure_hash import failure_hash
from django_jobs.store.outcomes import DEPLOY_WINDOW, NOT_STARTED, Kind, Outcome
from django_jobs.store.rows import Row

MAX_SNOOZES = 1000
# A job that is interrupted this often is probably the cause, and starts to pay for it.
MAX_REFUNDS = 25

NEW = "new"
MOVES = {
    (NEW, "queued"): "enqueued",
    (NEW, "scheduled"): "delayed",
    (NEW, "blocked"): "key, limit or chain",
    ("scheduled", "queued"): "due",
    ("scheduled", "blocked"): "due, with a key or limit",
    ("scheduled", "failed"): "refused",
    ("scheduled", "cancelled"): "cancelled",
    ("blocked", "queued"): "admitted",
    ("blocked", "running"): "handed a key or a place",
    ("blocked", "scheduled"): "a delayed link is reached",
    ("blocked", "failed"): "refused",
    ("blocked", "cancelled"): "cancelled or merged",
    ("queued", "running"): "claimed",
    ("queued", "blocked"): "gives up its key, or its limit closes",
    ("queued", "failed"): "refused",
    ("queued", "cancelled"): "cancelled",
    ("running", "queued"): "put back, or crashed",
    ("running", "scheduled"): "raised, or snoozed",
    ("running", "blocked"): "waits for its limit again",
    ("running", "done"): "returned",
    ("running", "failed"): "no attempts left",
    ("running", "cancelled"): "stopped, or expired",
    ("failed", "queued"): "retried",
    ("failed", "scheduled"): "retried, with a delay left",
    ("failed", "blocked"): "retried, with a key, limit or chain",
    ("cancelled", "queued"): "retried",
    ("cancelled", "scheduled"): "retried, with a delay left",
    ("cancelled", "blocked"): "retried, with a key, limit or chain",
}


class Position(NamedTuple):
    state: str
    stage: int
    wake_at: datetime | None


class Ending(NamedTuple):
    """How jobs end other than by returning. With no `error`, each has its own in `last_error`."""

    state: str
    cause: str
    error: str | None = None
    reason: int = Reason.NONE


class Wait(NamedTuple):
    """What a workflow waits for, as a `Reason`, and when it goes on at the latest."""

    reason: int
    until: datetime | None


# The columns to save after a move, and after `end`, and after any other function here.
POSITION = Position._fields
ENDING = (
    *POSITION,
    "claim",
    "finished_at",
    "cause",
    "last_error",
    "failure_hash",
    "reason",
    "merged_into_id",
)
OUTCOME = (
    *ENDING,
    *("attempts", "earlier_attempts", "snoozes", "refunds", "crashes"),
    *("stop_request", "solo", "was_started", "run_after", "started_at"),
)

CANCELLED = Ending("cancelled", "Cancelled", "Cancelled before it could finish.", Reason.ON_REQUEST)

# `make_due` in SQL, for a job with no key or limit: the rows that it applies to, and its changes.
PLAINLY_SCHEDULED = "state = 'scheduled' AND key_hash IS NULL AND limit_hash IS NULL"
MAKE_DUE = "state = 'queued', wake_at = NULL"

_QUEUED = Position("queued", Stage.OUTSIDE, None)
_WAITS_FOR_CHAIN = Position("blocked", Stage.OUTSIDE, None)
_STOPPED = Ending("cancelled", "Cancelled", "Cancelled while running.", Reason.ON_REQUEST)


def first_position(call: Call, due: datetime, now: datetime) -> Position:
    return _WAITS_FOR_CHAIN if call.chain_index else _position(call, due, now, holds_key=False)


def send_on(row: Row, due: datetime, now: datetime, holds_key: bool = False) -> None:
    """Send the job towards a worker: through its delay, then its key, and then its limit."""
    _move(row, *_position(row, due, now, holds_key))


def make_due(row: Row, now: datetime) -> None:
    """End the wait of a scheduled job, which keeps its key if it held that between attempts."""
    send_on(row, now, now, holds_key=row.stage == Stage.BETWEEN_ATTEMPTS)


def admit(row: Row) -> None:
    """Queue a job that was waiting for its limit."""
    _move(row, "queued", Stage.ADMITTED, None)


def wake_at(row: Row, moment: datetime | None) -> None:
    """Say when promotion must next look at a waiting job, or with None, that it need not."""
    _move(row, row.state, row.stage, moment)


def one_wake_for_each_line(
    jobs: Iterable[Row | Call], stages: Iterable[int], moments: Iterable[datetime | None]
) -> list[datetime | None]:
    """The `wake_at` of jobs that arrive together, kept only by the first for each key or limit.

    That one brings admission to all that wait with it. Many would hold up other keys and limits.
    """
    kept, lines = [], set()
    for job, stage, moment in zip(jobs, stages, moments, strict=True):
        line = job.key_hash or job.limit_hash
        kept.append(None if stage and line in lines else moment)
        if stage:
            lines.add(line)
    return kept


def finish(row: Row) -> None:
    _move(row, "done", Stage.OUTSIDE, None)
    row.claim = None


def end(row: Row, ending: Ending, now: datetime) -> None:
    _move(row, ending.state, Stage.OUTSIDE, None)
    row.claim, row.finished_at = None, now
    row.cause, row.reason = ending.cause, ending.reason
    if ending.error is not None:
        row.last_error = ending.error
    if ending.state == "failed":
        names = row.outcome.record_names if row.outcome else ()
        row.failure_hash = failure_hash(row.name, row.cause, row.last_error, names)


def revive(row: Row, now: datetime) -> None:
    """Give a failed or cancelled job a fresh set of attempts."""
    if row.state == "cancelled" and not row.started_at:
        # It never had its turn, so it keeps its delay and has no error to show.
        row.run_after = max(row.run_after, now)
        row.last_error = row.cause = ""
    else:
        row.run_after = now
    row.was_started = bool(row.was_started or row.started_at)
    row.earlier_attempts += row.attempts
    row.attempts = row.snoozes = row.refunds = row.crashes = 0
    row.stop_request, row.reason, row.solo = StopRequest.NONE, Reason.NONE, False
    row.started_at = row.finished_at = row.merged_into_id = row.failure_hash = None
    if row.chain_id and not row.is_current:
        _move(row, *_WAITS_FOR_CHAIN)
    else:
        send_on(row, row.run_after, now)


def apply(row: Row, outcome: Outcome, options: Options, now: datetime) -> bool:
    """Give a running job that is not done its next state.

    Returns whether the attempt is to be kept in the job's history, as an `Attempt`.
    """
    kind, delay = outcome.kind, outcome.delay
    row.claim, row.outcome, row.reason = None, outcome, Reason.NONE
    if kind in NOT_STARTED:
        refund_unstarted(row)
    if row.stop_request == StopRequest.RESTART:
        revive(row, now)
        return False
    if row.stop_request != StopRequest.NONE:
        end(row, CANCELLED if kind in NOT_STARTED else _STOPPED, now)
        return False
    if kind is Kind.UNSTARTED and not delay:
        _move(row, "queued", row.stage, None)
        return False
    if kind is Kind.EXPIRED:
        end(row, Ending("cancelled", outcome.cause, outcome.error, Reason.EXPIRED), now)
        return False
    if kind is Kind.SNOOZE and row.snoozes >= MAX_SNOOZES:
        error = f"The job has snoozed {MAX_SNOOZES:,} times, which is the most."
        end(row, Ending("failed", "Snoozed too often", error), now)
        return True
    if kind is Kind.UNKNOWN and now - min(row.enqueued_at, row.run_after) >= DEPLOY_WINDOW:
        kind = Kind.FATAL
    if kind in crashes.DEATHS:
        kind, delay = crashes.judge(row, kind, options)
    elif kind in (Kind.ERROR, Kind.SNOOZE):
        # It has run and left its process alive.
        row.crashes = 0
    if kind in (Kind.INTERRUPTED, Kind.SUSPECT):
        row.solo = row.solo or kind is Kind.SUSPECT
        if options.max_attempts > 1 and row.refunds < MAX_REFUNDS:
            row.attempts -= 1
            row.refunds += 1
        else:
            kind = Kind.CRASH

    if fails_for_good(kind, row.attempts, options):
        end(row, Ending("failed", outcome.cause, outcome.error), now)
        return True
    if kind is Kind.ERROR:
        asked = outcome.retry_after
        delay = options.delay_after(row.attempts) if asked is None else asked
    elif kind is Kind.SNOOZE:
        row.attempts -= 1
        row.snoozes += 1
    due = now + timedelta(seconds=delay)
    if kind not in NOT_STARTED:
        row.run_after = due
    if outcome.error:
        row.last_error, row.cause = outcome.error, outcome.cause
    send_on(row, due, now, holds_key=True)
    return kind in (Kind.ERROR, Kind.CRASH, Kind.SUSPECT)


def suspend(row: Row, wait: Wait | None, now: datetime) -> None:
    """Let a running workflow wait, or with None go on at once. Either way its attempts are new."""
    row.claim, row.was_started, row.solo = None, True, False
    row.earlier_attempts += row.attempts - 1
    # This start is refunded, which leaves the job counted as one that is under way.
    row.attempts, row.snoozes, row.refunds, row.crashes = 0, 0, 1, 0
    row.reason, until = wait or (Reason.NONE, None)
    row.run_after = until or now
    if wait:
        _move(row, "scheduled", Stage.BETWEEN_ATTEMPTS if row.key_hash else Stage.OUTSIDE, until)
    else:
        send_on(row, now, now, holds_key=True)


def excuse(row: Row, outcome: Outcome, now: datetime) -> None:
    """Send a job that failed behind a tripped breaker back to its limit, and charge it nothing."""
    row.claim, row.outcome = None, outcome
    row.attempts, row.earlier_attempts = row.attempts - 1, row.earlier_attempts + 1
    # One refund marks it as under way, so it cannot expire. More would use up MAX_REFUNDS.
    row.was_started, row.refunds = True, max(row.refunds, 1)
    row.last_error, row.cause = outcome.error, outcome.cause
    send_on(row, now, now, holds_key=True)


def fails_for_good(kind: Kind, attempt: int, options: Options) -> bool:
    """Whether an attempt that ends this way is the job's last."""
    if kind in (Kind.ERROR, Kind.CRASH):
        return attempt >= options.max_attempts
    return kind in (Kind.FATAL, Kind.EXHAUSTED)


def refund_unstarted(row: Row) -> None:
    """Undo what the claim charged, for a running job whose code never started."""
    if not row.starts:
        row.started_at = None
    row.attempts -= 1


def _position(job: Row | Call, due: datetime, now: datetime, holds_key: bool) -> Position:
    holds_key = holds_key and job.key_hash is not None
    if due > now:
        return Position("scheduled", Stage.BETWEEN_ATTEMPTS if holds_key else Stage.OUTSIDE, due)
    if job.key_hash and not holds_key:
        return Position("blocked", Stage.WAITS_FOR_KEY, now)
    if job.limit_hash:
        return Position("blocked", Stage.WAITS_FOR_LIMIT, now)
    return Position("queued", Stage.ADMITTED, None) if holds_key else _QUEUED


def _move(row: Row, state: str, stage: int, moment: datetime | None) -> None:
    if state != row.state and (row.state, state) not in MOVES:
        raise RuntimeError(f"Job #{row.id} cannot go from {row.state} to {state}.")
    row.state, row.stage, row.wake_at = state, stage, moment
