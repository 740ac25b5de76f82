"""Users' own rows: locking and reading them around a write, so that events can be exact."""

from django_jobs.store.records.inserting import Insert
from django_jobs.store.records.matching import matching, split_update
from django_jobs.store.records.reading import (
    Row,
    Rows,
    is_broken,
    is_known,
    key_of,
    lock,
    lock_roots,
    reader,
)
from django_jobs.store.records.returning import Returning, commit_clause
from django_jobs.store.records.spool import Spool, chunks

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
