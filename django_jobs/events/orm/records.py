"""Users' own rows: locking and reading them around a write, so that events can be exact."""

from django_jobs.events.orm.matching import matching, split_update
from django_jobs.events.orm.reading import (
    Row,
    Rows,
    is_broken,
    is_known,
    key_of,
    lock,
    lock_roots,
    reader,
)
from django_jobs.events.orm.returning import Returning, commit_clause
from django_jobs.events.orm.spool import Spool, chunks
from django_jobs.events.orm.upserts import Insert

__all__ = [
    "Insert",
    "Returning",
    "Row",
    "Rows",
    "Spool",
    "chunks",
    "commit_clause",
    "is_broken",
    "is_known",
    "key_of",
    "lock",
    "lock_roots",
    "matching",
    "reader",
    "split_update",
]
