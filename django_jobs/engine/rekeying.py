"""After `migrate`, bringing the keyed jobs that version 1 stored up to date with their tenants.

Such a job has no `scope_hash`, and its tenant is part of its event's key. The events of a row in a
table that tenants share have one key now, so an old job and a new one for the same record could
overlap or swap places. This cannot be a migration, since keys depend on the project's code.
"""

import sys
from contextlib import suppress
from typing import Any

from django.core.exceptions import FieldDoesNotExist

from django_jobs.api import keys, registry, scopes
from django_jobs.api.calls import Call
from django_jobs.db import clock
from django_jobs.db.connection import chunks, write_transaction
from django_jobs.models import Job, Timer
from django_jobs.models.base import alias
from django_jobs.models.states import Stage
from django_jobs.serialization import payload
from django_jobs.serialization.event import Event
from django_jobs.store import rows, transitions

_MAY_STILL_RUN = ("scheduled", "blocked", "queued", "running", "failed")


def after_migrate(using: str, apps: Any = None, **kwargs: Any) -> None:
    if apps is None or using != alias() or not scopes.scoped_contexts():
        return
    try:
        apps.get_model("django_jobs", "Job")._meta.get_field("scope_hash")
    except LookupError, FieldDoesNotExist:
        return  # The tables are at an earlier migration.
    jobs = Job.objects.filter(state__in=_MAY_STILL_RUN, key_hash__isnull=False, scope_hash=None)
    count = 0
    for ids in chunks(list(jobs.order_by("id").values_list("id", flat=True))):
        with write_transaction():
            new_keys = [key for job_id in ids if (key := _update(job_id))]
            for key in set(new_keys):
                _leave_one_holder(key)
        count += len(new_keys)
    if count and kwargs.get("verbosity"):
        stdout = kwargs.get("stdout") or sys.stdout
        stdout.write(f"  Jobs from 1.0 that have a new key: {count}\n")


def _update(job_id: int) -> str | None:
    """Returns the job's key if that has changed."""
    job = Job.objects.filter(pk=job_id)
    columns = ("name", "payload", "record_hash", "key_hash")
    for name, text, record_hash, old in job.select_for_update().values_list(*columns):
        scope = scopes.of_payload(text)
        new = (scope and _key_of_event(name, text, record_hash, scope)) or old
        job.update(scope_hash=scopes.hash_of(scope), key_hash=new)
        if new != old:
            Timer.objects.filter(subject=old).update(subject=new)
            Timer.objects.create(subject=new, due_at=clock.now())
            return str(new)
    return None


def _leave_one_holder(key: str) -> None:
    """Each of the keys that have become this one had a holder. Only the oldest job may stay one."""
    line = Job.objects.filter(key_hash=key, stage__gt=Stage.OUTSIDE).order_by("id")
    ids = line.values_list("id", flat=True)
    holders = rows.lock(list(ids.filter(stage__lt=Stage.WAITS_FOR_KEY)), wait=True)
    keeps = {row.id for row in holders if row.state == "running"} or set(ids[:1])
    others, now = [row for row in holders if row.stage and row.id not in keeps], clock.now()
    for row in others:
        transitions.send_on(row, now, now)
    rows.save(others, *transitions.POSITION)


def _key_of_event(name: str, text: str, record_hash: str | None, scope: scopes.Scope) -> str | None:
    args, kwargs, _ = payload.decode_or_empty(text)
    if kwargs or list(map(type, args)) != [Event] or not (definition := registry.find(name)):
        return None
    call = Call(name, "", 0, text, record_hash=record_hash)
    # The job's signature, its key or the event's model may have changed while it waited.
    with suppress(TypeError, ValueError, LookupError):
        keys.assign(call, definition, definition.named(args, {}, defaults=True), args[0], scope)
    return call.key_hash
