"""The table of alerts: adding those about lasting problems, marking them as sent, and pruning.

A failed job's alert is stored by `engine/failures.py`, in the transaction that fails the job.
"""

from collections.abc import Iterable, Mapping

from django_jobs.alerts import leases
from django_jobs.db import clock
from django_jobs.db.connection import chunks, write_transaction
from django_jobs.models import Alert, Lease
from django_jobs.models.fields import to_utc
from django_jobs.store.rows import ids_of

KEEP_SENT = 3600
# A problem that comes back this soon is still the same episode.
EPISODE_GAP = 300
_EPISODE = "episode:"
# The length of an episode's lease for as long as its problem lasts.
_UNTIL_IT_IS_OVER = 365 * 86400


def mark(ids: Iterable[int], column: str) -> None:
    """Note that one channel has delivered these alerts: `sent_at` or `signalled_at`."""
    now = clock.now()
    for chunk in chunks(ids):
        Alert.objects.filter(pk__in=chunk).update(**{column: now})


def track_episodes(problems: Mapping[str, Alert]) -> None:
    """Given all that is wrong now, by key, store the alert of each problem that has just begun.

    Each episode is a lease. Whoever acquires it stores the alert, and it is cut short to
    `EPISODE_GAP` once the problem is gone.
    """
    soon = clock.after(EPISODE_GAP)
    episodes = Lease.objects.filter(key__startswith=_EPISODE)
    ongoing = {lease.key for lease in episodes if to_utc(lease.until) > soon}
    present = {_EPISODE + key: alert for key, alert in problems.items()}
    leases.renew(ongoing - present.keys(), EPISODE_GAP)
    for key in sorted(present.keys() - ongoing):
        # Outside the transaction: on MySQL, those who lose the race to insert would deadlock.
        leases.create(key)
        with write_transaction():
            if is_new := leases.acquire(key, _UNTIL_IT_IS_OVER):
                present[key].save()
        if not is_new:
            leases.renew([key], _UNTIL_IT_IS_OVER)


def prune() -> None:
    """Delete old alerts and leases. Every idle worker calls this, so it writes only if it must."""
    cutoff = clock.after(-KEEP_SENT)
    for ids in chunks(ids_of(Alert.objects.filter(sent_at__lt=cutoff).exclude(signalled_at=None))):
        Alert.objects.filter(pk__in=ids).delete()
    if (ended := Lease.objects.filter(until__lt=cutoff)).exists():
        ended.delete()
