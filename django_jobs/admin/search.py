"""Searching the job table, newest first, for a bounded time, in what the pages show."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from django.apps import apps
from django.db.models import Max, Q, QuerySet

from django_jobs.admin.display import arguments_of
from django_jobs.api import registry
from django_jobs.exceptions import PayloadError
from django_jobs.models import Job
from django_jobs.serialization import codec
from django_jobs.serialization.masking import MASK, is_secret

SECONDS = 1.0
BLOCK = 1000
WIDEST_WINDOW = 128 * BLOCK
# Finds every name that `is_secret`, and more, in the syntax that all of the databases share.
SECRET_NAME = 'password|secret|token|credential|otp|key[^a-z]*["\\\\]'
_TEXT_COLUMNS = ("name", "last_error", "cause")


def words_of(query: str) -> list[str]:
    """Words and "quoted phrases", all of which a job must contain."""
    return [(phrase or word).lower() for phrase, word in re.findall(r'"([^"]+)"|(\S+)', query)]


def first(
    jobs: QuerySet[Job], words: list[str], before: int | None, wanted: int
) -> tuple[list[int], int | None]:
    """Up to `wanted` matches, and the id to go on from if the table is not exhausted."""
    found: list[int] = []
    deadline = time.monotonic() + SECONDS
    for ids, reached in scan(jobs, words, before):
        found += ids
        if len(found) > wanted:
            return found[:wanted], found[wanted - 1]
        if reached and time.monotonic() > deadline:
            return found, reached
    return found, None


def scan(
    jobs: QuerySet[Job], words: list[str], before: int | None
) -> Iterator[tuple[list[int], int]]:
    """Yield the matches of one window of ids after another, each with the window's lowest id.

    A window bounds the work of one statement, on any database and whatever plan it picks.
    """
    candidates = jobs.filter(_may_hold_secret() | Q(*map(_may_contain, words))) if words else jobs
    width = BLOCK
    while top := _highest_id(before):
        started, low = time.monotonic(), max(0, top + 1 - width)
        window = candidates.filter(pk__range=(low, top))
        ids = sorted(window.values_list("pk", flat=True), reverse=True)
        if len(ids) > BLOCK:
            ids, low, width = ids[:BLOCK], ids[BLOCK - 1], BLOCK
        elif len(ids) < BLOCK / 2 and time.monotonic() - started < SECONDS / 10:
            width = min(2 * width, WIDEST_WINDOW)
        if words:
            rows = Job.objects.filter(pk__in=ids).only("payload", *_TEXT_COLUMNS).iterator(100)
            ids = sorted((job.pk for job in rows if _shows(job, words)), reverse=True)
        yield ids, low
        before = low


def _highest_id(before: int | None) -> int | None:
    older = Job.objects.all() if before is None else Job.objects.filter(pk__lt=before)
    highest: int | None = older.filter(pk__gt=0).aggregate(id=Max("pk"))["id"]
    return highest


def _may_hold_secret() -> Q:
    """These jobs are read whatever the words are.

    If a word's being in a secret decided that, the time that a search takes would spell the secret.
    """
    harmless = [
        name
        for name, definition in list(registry.definitions.items())
        if not any(map(is_secret, definition.signature.parameters))
    ]
    labels = [m._meta.label_lower for m in apps.get_models() if is_secret(m._meta.pk.name)]
    return ~Q(name__in=harmless) | Q(payload__iregex="|".join([SECRET_NAME, *labels]))


def _may_contain(word: str) -> Q:
    """True of every match. SQL cannot ignore the case of an escaped or non-ASCII letter."""
    in_text, in_payload = dict.fromkeys(_TEXT_COLUMNS, Q()), Q()
    for piece in dict.fromkeys(re.findall(r"[\x00-\x7f]+|.", word)):
        forms = {piece} if piece.isascii() else {piece, piece.upper()}
        in_payload &= _any_of("payload", {json.dumps(form)[1:-1] for form in forms})
        in_text = {column: so_far & _any_of(column, forms) for column, so_far in in_text.items()}
    return Q(*in_text.values(), in_payload, _connector=Q.OR)


def _any_of(column: str, forms: set[str]) -> Q:
    return Q(*((f"{column}__icontains", form) for form in forms), _connector=Q.OR)


def _shows(job: Job, words: list[str]) -> bool:
    """The stored payload holds secrets, so a match there must also be one after masking.

    Only text that the payload has too may count. If a parameter's name or the mask did, a search
    for a part of it would tell whether the secret has that part.
    """
    texts = [getattr(job, column) for column in _TEXT_COLUMNS]
    with suppress(PayloadError, TypeError):
        texts += _leaves(codec.Packer().pack(list((arguments_of(job) or {}).values())))
    shown = "\0".join(texts).lower()
    return all(word in shown for word in words)


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from _leaves(value["v"] if "$" in value else list(value.items()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item)
    elif value != MASK:
        yield value if isinstance(value, str) else json.dumps(value)
