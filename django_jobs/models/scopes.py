"""Choosing jobs by their tenant. `api/scopes.py` says what a scope is."""

import re
from typing import Any

from django.db import models, router
from django.db.models import Q

from django_jobs.api import scopes
from django_jobs.serialization import codec
from django_jobs.serialization.record_hashes import record_hash
from django_jobs.utils.text import did_you_mean


def in_scope(scope: scopes.Scope) -> Q:
    """The jobs that were enqueued while the scoped contexts had exactly these values."""
    names = scopes.scoped_contexts()
    for name in scope.keys() - names.keys():
        raise ValueError(f'No scoped context is called "{name}".{did_you_mean(name, names)}')
    if not names:
        return Q()
    scope = {name: value for name, value in scope.items() if value is not None}
    # A job has no hash if it was stored by version 1, or before the project had tenants.
    unhashed = Q(scope_hash=None)
    for name in names:
        entry = r'\{"context":\{.*' + re.escape(f"{codec.to_json(name)}:")
        if name in scope:
            unhashed &= Q(payload__regex=f"{entry}{re.escape(codec.fingerprint(scope[name]))}[,}}]")
        else:
            unhashed &= ~Q(payload__regex=entry)
    return Q(scope_hash=scopes.hash_of(scope)) | unhashed


def about(record: models.Model | type[models.Model], pk: Any) -> Q:
    """The jobs about a record, as the active tenant sees that record.

    These are the tenant's own jobs. In a table that all tenants share, a tenant also finds the
    jobs that had no tenant, and code that has no tenant finds everyone's.
    """
    model = record._meta.model
    same_key = Q(record_hash=record_hash(model, pk))
    if not scopes.scoped_contexts():
        return same_key
    hints = {"instance": record} if isinstance(record, models.Model) else {}
    here, using = scopes.current(), router.db_for_write(model, **hints)
    # A stored record or event ends with the name of its database.
    same_table = Q(_IsShared(model, using), payload__contains=f",{codec.to_json(using)}]}}")
    return same_key & (in_scope(here) | (same_table & in_scope({}) if here else same_table))


class _IsShared(models.Expression):
    """Asks the database only when the queryset is evaluated, as async code needs it."""

    def __init__(self, model: type[models.Model], using: str) -> None:
        super().__init__(output_field=models.BooleanField())
        self.model, self.using = model, using

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, tuple[()]]:
        return "(1 = 1)" if scopes.is_shared(self.model, self.using) else "(1 = 0)", ()
