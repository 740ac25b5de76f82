"""`Limit.hold()`: a timer that keeps a limit's jobs from starting until it is due."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from django.core.exceptions import SynchronousOnlyOperation
from django.db import transaction
from django.dispatch import receiver

from django_jobs.api import conf, current_job, keys, scopes
from django_jobs.api.limits import Limit
from django_jobs.db import clock
from django_jobs.db.connection import current
from django_jobs.models import Job, Timer
from django_jobs.signals import hold_requested


@receiver(hold_requested)
def hold(limit: Limit, seconds: float, fields: Mapping[str, Any], **signal: Any) -> None:
    scope = scopes.fingerprint(scopes.current())
    limit_hash, is_stored = keys.limit_hash(limit, fields, scope), False

    def store() -> None:
        nonlocal is_stored
        if not is_stored:
            Timer.objects.create(
                kind=Timer.Kind.HOLD, subject=limit_hash, due_at=clock.after(seconds)
            )
            is_stored = True

    job = current_job.running.get()
    if job is None:
        is_ambiguous = limit.fields and not scope and conf.get().scoped_contexts
        if is_ambiguous and not Job.objects.filter(limit_hash=limit_hash).exists():
            raise ValueError(
                f"Each tenant has its own {limit!r}, and none is active. "
                "Call hold() with the tenant active."
            )
        store()
        return
    # The job is likely to raise next, and its transaction would take the hold down with it.
    job.after_attempt(store)
    # Sooner is better, where that is possible. An event loop cannot query.
    with suppress(SynchronousOnlyOperation):
        transaction.on_commit(store, current().alias)
