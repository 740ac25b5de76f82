"""Making sure that nothing fails silently: an alert, an ERROR log and the `on_failure` job."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence

from django_jobs.api import registry
from django_jobs.api.calls import Call
from django_jobs.db import clock
from django_jobs.engine import reporting
from django_jobs.models import Alert, Job
from django_jobs.serialization import payload
from django_jobs.store.rows import Row
from django_jobs.utils.text import one_line

logger = logging.getLogger("django_jobs")

# Each is given the jobs that have failed for good, in the transaction that ends them.
listeners: list[Callable[[Sequence[Row]], None]] = []


def report(failed: Sequence[Row]) -> Iterable[Call]:
    """Store the alerts, log after the commit, and return the `on_failure` jobs to enqueue."""
    if not failed:
        return []
    now = clock.now()
    Alert.objects.bulk_create(
        Alert(
            job_id=row.id,
            name=row.name,
            cause=row.cause,
            error=row.last_error,
            attempts=row.attempts,
            created_at=now,
        )
        for row in failed
    )

    for listener in listeners:
        listener(failed)
    reporting.after_commit(failed)
    handled = [row.id for row in failed if registry.options_of(row.name).on_failure]
    return _handlers(handled) if handled else []


def _handlers(ids: list[int]) -> Iterator[Call]:
    for job in Job.objects.filter(pk__in=ids).order_by("pk"):
        envelope = payload.decode_or_empty(job.payload)[2]
        try:
            handler = registry.get(str(registry.options_of(job.name).on_failure))
            trail = tuple(envelope.get("trail", ()))
            # A handler that fails must not lead to itself again.
            if handler.name not in (job.name, *trail):
                call = handler.build(
                    (job,), {}, envelope.get("context", {}), (*trail, handler.name)
                )
                call.refusal = None
                yield call
        except Exception:
            logger.exception("The on_failure job of %s could not be enqueued.", one_line(str(job)))
