"""Marking alerts as delivered, and the holds through which workers agree on who sends what.

A hold is a row with an end time, not a lock, so no transaction stays open while a mail is sent.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime

from django_jobs.db import clock
from django_jobs.db.connection import chunks, write_transaction
from django_jobs.models import Alert, Lease
from django_jobs.models.fields import to_utc
from django_jobs.store.rows import ids_of

KEEP_SENT = 3600
# A problem that comes back this soon is still the same episode.
EPISODE_GAP = 300
_EPISODE, _OPEN = "episode:", 365 * 86400


def held() -> set[str]:
    return set(Lease.objects.filter(until__gt=clock.now()).values_list("key", flat=True))


def hold(keys: Iterable[str], seconds: float) -> None:
    until = clock.after(seconds)
    for chunk in chunks(sorted(keys)):
        Lease.objects.filter(key__in=chunk).update(until=until)
        holds = [Lease(key=key, until=until) for key in chunk]
        Lease.objects.bulk_create(holds, ignore_conflicts=True)


@contextmanager
def turn(key: str, seconds: float) -> Iterator[bool]:
    """Yield whether it is this process's turn. If it dies, the turn passes on after `seconds`."""
    _create(key)
    mine = _take(key, seconds)
    try:
        yield mine is not None
    finally:
        if mine:
            Lease.objects.filter(key=key, until=mine).update(until=clock.after(-seconds))


def mark(ids: Iterable[int], column: str) -> None:
    now = clock.now()
    for chunk in chunks(ids):
        Alert.objects.filter(pk__in=chunk).update(**{column: now})


def track_episodes(problems: Mapping[str, Alert]) -> None:
    """Given all that is wrong now, by key, store the alert of each problem that has just begun."""
    soon = clock.after(EPISODE_GAP)
    episodes = Lease.objects.filter(key__startswith=_EPISODE)
    still_open = {row.key for row in episodes if to_utc(row.until) > soon}
    present = {_EPISODE + key: alert for key, alert in problems.items()}
    hold(still_open - present.keys(), EPISODE_GAP)
    for key in sorted(present.keys() - still_open):
        # Outside the transaction: on MySQL, those who lose the race to insert would deadlock.
        _create(key)
        with write_transaction():
            if is_new := _take(key, _OPEN):
                present[key].save()
        if not is_new:
            hold([key], _OPEN)


def prune() -> None:
    """Writes only if there is something to remove, since every idle worker calls it."""
    cutoff = clock.after(-KEEP_SENT)
    for ids in chunks(ids_of(Alert.objects.filter(sent_at__lt=cutoff).exclude(signalled_at=None))):
        Alert.objects.filter(pk__in=ids).delete()
    if (over := Lease.objects.filter(until__lt=cutoff)).exists():
        over.delete()


def _create(key: str) -> None:
    Lease.objects.get_or_create(key=key, defaults={"until": clock.after(-60)})


def _take(key: str, seconds: float) -> datetime | None:
    until = clock.after(seconds)
    free = Lease.objects.filter(key=key, until__lte=clock.now())
    return until if free.update(until=until) else None
