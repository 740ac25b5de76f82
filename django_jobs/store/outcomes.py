"""How an attempt can end. `transitions.apply` says what each way means for the job."""

import enum
from datetime import timedelta
from typing import Any, NamedTuple

# How long a rolling deploy may take to bring a worker that knows a new job.
DEPLOY_WINDOW = timedelta(minutes=15)


class Kind(enum.Enum):
    DONE = enum.auto()
    ERROR = enum.auto()  # It raised or timed out, and is retried after its backoff.
    CRASH = enum.auto()  # Its process died with no other job in it.
    LOST = enum.auto()  # Its worker died. It may not have started.
    CULPRIT = enum.auto()  # Its worker died, and it was the only suspect there.
    FATAL = enum.auto()  # Another attempt would not help.
    SNOOZE = enum.auto()
    SUSPENDED = enum.auto()  # A workflow has to wait. Its steps say what for.
    INTERRUPTED = enum.auto()  # It was stopped through no fault of its own.
    SUSPECT = enum.auto()  # It was one of several jobs in a process that died.
    # In the rest, the job's code never started.
    UNSTARTED = enum.auto()
    NO_ROOM = enum.auto()  # Its limit turned out to be full, held or tripped.
    UNKNOWN = enum.auto()  # This worker's code has no such job, or no such argument.
    EXPIRED = enum.auto()
    EXHAUSTED = enum.auto()  # It was claimed with no attempts left.


NOT_STARTED = frozenset({Kind.UNSTARTED, Kind.NO_ROOM, Kind.UNKNOWN, Kind.EXPIRED, Kind.EXHAUSTED})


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
    # From `Retry(after=...)`: the delay that takes the place of the backoff.
    retry_after: float | None = None
    # The job's own process has logged this as a failure for good, so nobody else should.
    is_reported: bool = False
    # The job has an `on_end` job, which must be enqueued when this is recorded.
    has_hook: bool = False
    # Names that `error` quotes from the job's records, which do not tell failures apart.
    record_names: tuple[str, ...] = ()


DONE = Outcome(Kind.DONE)
SUSPENDED = Outcome(Kind.SUSPENDED)
UNSTARTED = Outcome(Kind.UNSTARTED)
NO_ROOM = Outcome(Kind.NO_ROOM)
UNWANTED = Outcome(Kind.INTERRUPTED, "Stopped", "The job was cancelled or given to another worker.")


# Stored in place of a result that could not be, before the reason. No JSON starts like this.
UNSTORABLE = "!"


class Report(NamedTuple):
    """An outcome on its way to the database. Its times are from `time.monotonic_ns()`."""

    id: int
    claim: int
    started: int
    ended: int
    outcome: Outcome
    name: str = ""
    # Whether other jobs may be waiting for this one. True is always safe, and only slower.
    linked: bool = True
    # For the statistics: the claimed job's queue, and its `run_after` as the claim returned it.
    queue_name: str = ""
    due: Any = None
    # For the log.
    attempt: int = 0


def is_plain(report: Report) -> bool:
    """Whether the job is done and no other waits for it, so that only its own row changes."""
    outcome = report.outcome
    return outcome.kind is Kind.DONE and not (report.linked or outcome.has_hook)
