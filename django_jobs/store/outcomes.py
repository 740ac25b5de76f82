"""How an attempt can end, and the one rule for what becomes of the job."""

from __future__ import annotations

import enum
from datetime import datetime, timedelta
from typing import NamedTuple

from django_jobs.api.options import Options
from django_jobs.models.job import Stage, StopRequest
from django_jobs.store.rows import Row

MAX_SNOOZES = 1000
# A job that is interrupted this often is probably the cause, and starts to pay for it.
MAX_REFUNDS = 25
# How long a rolling deploy may take to bring a worker that knows a new job.
DEPLOY_WINDOW = timedelta(minutes=15)


class Kind(enum.Enum):
    DONE = enum.auto()
    ERROR = enum.auto()  # It raised or timed out, and is retried after its backoff.
    CRASH = enum.auto()  # Its process or worker died, and it is retried at once.
    FATAL = enum.auto()  # Another attempt would not help.
    SNOOZE = enum.auto()
    INTERRUPTED = enum.auto()  # It was stopped through no fault of its own.
    SUSPECT = enum.auto()  # It was one of several jobs in a process that died.
    # In the rest, the job's code never started.
    UNSTARTED = enum.auto()
    UNKNOWN = enum.auto()  # This worker's code has no such job, or no such argument.
    EXPIRED = enum.auto()
    EXHAUSTED = enum.auto()  # It was claimed with no attempts left.


NOT_STARTED = frozenset({Kind.UNSTARTED, Kind.UNKNOWN, Kind.EXPIRED, Kind.EXHAUSTED})


class Outcome(NamedTuple):
    kind: Kind
    cause: str = ""
    error: str = ""
    traceback: str = ""
    exception_path: str = ""
    delay: float = 0
    result_json: str | None = None
    # An atomic job has stored its own outcome.
    recorded: bool = False


DONE = Outcome(Kind.DONE)
UNSTARTED = Outcome(Kind.UNSTARTED)
UNWANTED = Outcome(Kind.INTERRUPTED, "Stopped", "The job was cancelled or given to another worker.")


class Report(NamedTuple):
    """An outcome on its way to the database. Its times are from `time.monotonic_ns()`."""

    id: int
    claim: int
    started: int
    ended: int
    outcome: Outcome
    name: str = ""
    linked: bool = True


def is_plain(report: Report) -> bool:
    """Whether the job is done and no other waits for it, so that only its own row changes."""
    return not report.linked and report.outcome.kind is Kind.DONE


def apply(row: Row, outcome: Outcome, options: Options, now: datetime) -> bool:
    """Give a running row its next state, and say whether the attempt goes into its history.

    The attempt was charged at the claim.
    """
    kind, delay = outcome.kind, outcome.delay
    row.claim = None
    if kind in NOT_STARTED:
        row.attempts -= 1
        if not (row.attempts or row.snoozes or row.refunds):
            row.started_at = None
    if row.stop_request != StopRequest.NONE:
        return _end(row, "cancelled", Outcome(kind, "Cancelled", "Cancelled while running."), False)

    if kind is Kind.UNSTARTED and not delay:
        row.state = "queued"
        return False
    if kind is Kind.EXPIRED:
        return _end(row, "cancelled", outcome, False)
    if kind is Kind.UNKNOWN and now - min(row.enqueued_at, row.run_after) >= DEPLOY_WINDOW:
        kind = Kind.FATAL
    if kind is Kind.SNOOZE and row.snoozes >= MAX_SNOOZES:
        error = f"The job has snoozed {MAX_SNOOZES:,} times, which is the most."
        return _end(row, "failed", Outcome(kind, "Snoozed too often", error), True)
    if kind in (Kind.INTERRUPTED, Kind.SUSPECT):
        row.solo = row.solo or kind is Kind.SUSPECT
        if options.max_attempts > 1 and row.refunds < MAX_REFUNDS:
            row.attempts -= 1
            row.refunds += 1
        else:
            kind = Kind.CRASH

    charged = kind in (Kind.ERROR, Kind.CRASH)
    if kind in (Kind.FATAL, Kind.EXHAUSTED) or (charged and row.attempts >= options.max_attempts):
        return _end(row, "failed", outcome, True)
    if kind is Kind.ERROR:
        delay = options.delay_after(row.attempts)
    elif kind is Kind.SNOOZE:
        row.attempts -= 1
        row.snoozes += 1
    due = now + timedelta(seconds=delay)
    if kind not in NOT_STARTED:
        row.run_after = due
    if outcome.error:
        row.last_error, row.cause = outcome.error, outcome.cause
    row.place(due, now, holds_key=True)
    return charged or kind is Kind.SUSPECT


def _end(row: Row, state: str, outcome: Outcome, in_history: bool) -> bool:
    row.state, row.stage = state, Stage.OUTSIDE
    row.last_error, row.cause = outcome.error, outcome.cause
    return in_history
