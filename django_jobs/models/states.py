"""The values of the columns that say where a job stands. `store/transitions.py` assigns them."""

from django.db import models
from django.utils.translation import gettext_lazy as _


class State(models.TextChoices):
    SCHEDULED = "scheduled", _("scheduled")
    BLOCKED = "blocked", _("blocked")
    QUEUED = "queued", _("queued")
    RUNNING = "running", _("running")
    DONE = "done", _("done")
    FAILED = "failed", _("failed")
    CANCELLED = "cancelled", _("cancelled")


ENDED = frozenset({"done", "failed", "cancelled"})
UNFINISHED = frozenset(State.values) - ENDED
RETRIABLE = frozenset({"failed", "cancelled"})


class Stage:
    """Where a job stands with its key and its limit. A key's holder sorts before its waiters."""

    OUTSIDE = 0
    ADMITTED = 1  # Queued or running. It holds its key, and while it runs, a place in its limit.
    WAITS_FOR_LIMIT = 2  # It holds its key.
    BETWEEN_ATTEMPTS = 3  # It holds its key.
    WAITS_FOR_KEY = 4


class Reason:
    """Why a cancelled job was cancelled, or what a scheduled workflow waits for.

    It means nothing in any other state. Code compares this, and `cause` is for people.
    """

    NONE = 0
    ON_REQUEST = 1
    MERGED = 2
    CHAIN_STOPPED = 3
    BATCH_FAILED = 4
    EXPIRED = 5
    PARENT_CANCELLED = 6
    SLEEPS = 20
    AWAITS_SIGNAL = 21
    AWAITS_CHILDREN = 22


WAITS = frozenset({Reason.SLEEPS, Reason.AWAITS_SIGNAL, Reason.AWAITS_CHILDREN})


class StopRequest:
    """What the worker is to do with a running job once it has stopped it."""

    NONE = 0
    CANCEL = 1
    DELETE = 2
    # It was cancelled, and retried before its worker had stopped it.
    RESTART = 3
