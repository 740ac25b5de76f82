"""The record that a job is about, and where the admin shows a record."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from django.apps import apps
from django.conf import settings
from django.urls import NoReverseMatch, reverse

from django_jobs.api import scopes
from django_jobs.exceptions import PayloadError
from django_jobs.models import Job
from django_jobs.serialization import payload
from django_jobs.serialization.codec import Reference
from django_jobs.serialization.event import Event
from django_jobs.serialization.redactor import MASK, Redactor


@dataclass(frozen=True)
class Record:
    label: str
    pk: Any
    using: str

    def __str__(self) -> str:
        return f"{self.label} {self.pk}"


def record_of(job: Job) -> Record | None:
    """The record of the job's event, or its first model argument."""
    with suppress(PayloadError):
        args, kwargs, _envelope = payload.decode(job.payload)
        for value in (*args, *kwargs.values()):
            if isinstance(value, Event | Reference):
                label = value.label
                with suppress(LookupError, ValueError):
                    label = apps.get_model(str(label))._meta.label
                return Record(label, Redactor().value(value).pk, value.using)
    return None


def record_url(job: Job, record: Record | Event | Reference, site: Any = None) -> str:
    """The admin page of one of a job's records, or "" if from here that is another tenant's."""
    with suppress(LookupError, ValueError):
        model = apps.get_model(str(record.label))
        if scopes.sees_same_rows(scopes.of_payload(job.payload), model, record.using):
            return admin_url(record.label, record.pk, site)
    return ""


def admin_url(label: str, pk: Any, site: Any = None) -> str:
    """The path of a record's page in `site`, or in any other admin site that has it, or ""."""
    urls = getattr(settings, "ROOT_URLCONF", None)
    if pk == MASK or not (urls and apps.is_installed("django.contrib.admin")):
        return ""
    from django.contrib.admin.sites import all_sites
    from django.contrib.admin.utils import quote

    page = f"{label.lower().replace('.', '_')}_change"
    names = sorted((other.name for other in all_sites), key=lambda name: (name != "admin", name))
    for name in [site.name, *names] if site else names:
        with suppress(NoReverseMatch):
            return reverse(f"{name}:{page}", args=[quote(pk)], current_app=name)
    return ""
