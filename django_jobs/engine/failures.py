"""Making sure that no job fails silently: each gets an alert and an ERROR in the log."""

from collections.abc import Callable, Sequence

from django_jobs.api import registry
from django_jobs.db import clock
from django_jobs.engine import reporting
from django_jobs.models import Alert
from django_jobs.store.rows import Row

type Listener = Callable[[Sequence[Row]], None]

_listeners: list[Listener] = []


def register(listener: Listener) -> None:
    """Have it called with the jobs that have failed for good, in the transaction that ends them."""
    if listener not in _listeners:
        _listeners.append(listener)


def alert(failed: Sequence[Row]) -> None:
    if not failed:
        return
    now = clock.now()
    Alert.objects.bulk_create(
        Alert(
            job_id=row.id,
            name=row.name,
            cause=row.cause,
            error=row.last_error,
            attempts=registry.attempt_number(row.name, row.attempts, row.earlier_attempts),
            created_at=now,
        )
        for row in failed
    )
    for listener in _listeners:
        listener(failed)
    reporting.after_commit(failed)
