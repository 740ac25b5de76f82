"""Choosing the dialect of a connection."""

from django.core.exceptions import ImproperlyConfigured
from django.db.backends.base.base import BaseDatabaseWrapper

from django_jobs.db.base import Dialect
from django_jobs.db.connection import current
from django_jobs.db.mysql import MySQL
from django_jobs.db.postgresql import PostgreSQL

_DIALECTS = {dialect.vendor: dialect for dialect in (Dialect(), MySQL(), PostgreSQL())}


def dialect(db: BaseDatabaseWrapper | None = None) -> Dialect:
    vendor = (db or current()).vendor
    if vendor not in _DIALECTS:
        raise ImproperlyConfigured(f"django_jobs needs SQLite, PostgreSQL or MySQL, not {vendor}.")
    return _DIALECTS[vendor]
