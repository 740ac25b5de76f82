"""Leases, through which workers agree on who sends an alert and how often.

A lease is a row with an end time. Unlike a lock, it needs no open transaction while a mail is
sent, and it ends by itself if its owner dies. A lease that nobody gives back is a throttle.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime

from django_jobs.db import clock
from django_jobs.db.connection import chunks
from django_jobs.models import Lease


def active() -> set[str]:
    """The keys of the leases that have not ended."""
    return set(Lease.objects.filter(until__gt=clock.now()).values_list("key", flat=True))


def renew(keys: Iterable[str], seconds: float) -> None:
    """Make these leases end `seconds` from now, whether or not they were active."""
    until = clock.after(seconds)
    for chunk in chunks(sorted(keys)):
        Lease.objects.filter(key__in=chunk).update(until=until)
        rows = [Lease(key=key, until=until) for key in chunk]
        Lease.objects.bulk_create(rows, ignore_conflicts=True)


@contextmanager
def exclusive(key: str, seconds: float) -> Iterator[bool]:
    """Yield whether this caller got the lease. It ends with the block, or after `seconds`."""
    create(key)
    until = acquire(key, seconds)
    try:
        yield until is not None
    finally:
        if until:
            # The end time identifies the owner, so a lease that another has taken over stays.
            Lease.objects.filter(key=key, until=until).update(until=clock.after(-seconds))


def create(key: str) -> None:
    """Store the lease as one that has ended, unless it exists, so that it can be acquired."""
    Lease.objects.get_or_create(key=key, defaults={"until": clock.after(-60)})


def acquire(key: str, seconds: float) -> datetime | None:
    """Take a lease that has ended and return its new end, or None if it is still active."""
    until = clock.after(seconds)
    ended = Lease.objects.filter(key=key, until__lte=clock.now())
    return until if ended.update(until=until) else None
