"""Admission: queueing a blocked job once its key is free and its limit has room.

Who holds what is read from the job rows, so nothing can stay locked after its job. One process at
a time makes a pass, through `keys` and then `limits`. Everyone else who changes something only
leaves a `wake_at` or a timer, which brings a pass after their commit.
"""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from django_jobs.api import registry
from django_jobs.db import clock
from django_jobs.db.connection import chunks
from django_jobs.db.dialects import dialect
from django_jobs.models import Timer
from django_jobs.models.fields import to_utc
from django_jobs.store.outcomes import DEPLOY_WINDOW
from django_jobs.store.rows import Row
from django_jobs.store.wakeups import notify

TIMERS = Timer._meta.db_table
# A job under a limit starts within this time of its row's `started_at`, or not at all.
START_WITHIN = timedelta(seconds=0.5)
# About how many jobs one pass handles, over all of its keys or limits.
_JOBS_IN_A_PASS = 5000
# Seconds until a pass comes back for a job that this process does not know.
_UNKNOWN_FOR = 5


@dataclass
class Hurry:
    """Lets delays, debouncing, rates and holds pass at once, for jobs that run in their caller."""

    serves: Callable[[str], bool]
    # Whether a workflow's wait for a signal times out at once too.
    timeouts: bool = True
    # The limits whose breaker has had its early probe. One that keeps failing must let a run end.
    probed: set[str] = field(default_factory=set)


@dataclass
class Pass:
    """What the keys and the limits share during one pass."""

    now: datetime
    # Whether a queue's jobs can start: it is not paused, and a worker serves it.
    is_open: Callable[[str], bool]
    # Whether some worker serves the second queue and not the first, which others serve.
    is_raced_by: Callable[[str, str], bool]
    hurry: Hurry | None = None
    timers: list[Timer] = field(default_factory=list)

    def hurries(self, queue_name: str) -> bool:
        return self.hurry is not None and self.hurry.serves(queue_name)

    def come_back(self, subject: str, delay: float, **fields: Any) -> None:
        """Leave a timer for this key or limit. `save_timers` stores it at the end of the pass."""
        due = self.now + timedelta(seconds=delay)
        self.timers.append(Timer(subject=subject, due_at=due, **fields))

    def save_timers(self) -> None:
        """Store the timers that this pass has left.

        A future wake-up is dropped if its key or limit already has one that is due no later.
        Otherwise each pass would start another series of wake-ups, and they would pile up.
        """
        looks = [t for t in self.timers if t.kind == Timer.Kind.WAKE and t.due_at > self.now]
        soonest: dict[str, datetime] = {}
        for subjects in chunks({timer.subject for timer in looks}):
            stored = Timer.objects.filter(
                subject__in=subjects, kind=Timer.Kind.WAKE, due_at__gt=self.now
            )
            soonest |= stored.order_by("-due_at").values_list("subject", "due_at")
        needless = {
            id(timer)
            for timer in looks
            if timer.subject in soonest and to_utc(soonest[timer.subject]) <= timer.due_at
        }
        Timer.objects.bulk_create(timer for timer in self.timers if id(timer) not in needless)

    def knows(self, name: str, enqueued_at: datetime, subject: str) -> bool:
        """Whether this process may decide about the job. If not, a later pass is arranged.

        During a deploy, a job that this code does not have is left to a worker that knows its
        options.
        """
        if registry.find(name) or self.now - enqueued_at >= DEPLOY_WINDOW:
            return True
        self.come_back(subject, _UNKNOWN_FOR)
        return False


def release(
    jobs: Sequence[Row], ran: Sequence[Row] = (), postponed: Mapping[str, datetime] = {}
) -> None:
    """Have admission look at the keys and limits that these jobs held or waited for.

    Each job in `ran` has started, and gets a timer that counts against its limit's rate. Admission
    looks at once, except at the `postponed` limits.
    """
    if not jobs:
        return
    now = clock.now()
    subjects = {subject for row in jobs for subject in (row.key_hash, row.limit_hash) if subject}
    starts: Counter[tuple[str, datetime]] = Counter()
    for row in ran:
        limit = registry.options_of(row.name).limit
        if row.limit_hash and limit and limit.rate:
            started_by = min(now, (row.started_at or now) + START_WITHIN)
            starts[row.limit_hash, started_by + timedelta(seconds=limit.period)] += 1
    Timer.objects.bulk_create(
        [Timer(subject=subject, due_at=postponed.get(subject, now)) for subject in subjects]
        + [
            Timer(kind=Timer.Kind.RATE, subject=subject, due_at=lapses_at, starts=count)
            for (subject, lapses_at), count in starts.items()
        ]
    )
    notify({row.queue_name: 0 for row in jobs})


def remove_timers(ids: Collection[int]) -> None:
    for chunk in chunks(ids):
        dialect().delete(TIMERS, chunk)


def share(subjects: Collection[object], most: int) -> int:
    """How many jobs to handle for each of these keys or limits, so that the pass stays short."""
    return max(min(_JOBS_IN_A_PASS // max(len(subjects), 1), most), 10)
