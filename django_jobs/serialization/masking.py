"""Hiding text that stands under a secret name."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from urllib.parse import quote, quote_plus

from django.apps import apps

from django_jobs.serialization.codec import Reference
from django_jobs.serialization.event import Event

MASK = "********"

_WORD_BREAK = re.compile(r"[^a-zA-Z]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_SECRET = re.compile(r"(password|secret|token|credential|(?<![a-z])otp)s?(?![a-z])|_key$")


def is_secret(name: object) -> bool:
    """True for `password2`, `apiKey` and `X-Auth-Token`; false for `secretary` and `footprint`."""
    if not isinstance(name, str):
        return False
    return bool(_SECRET.search(_WORD_BREAK.sub("_", name).strip("_").lower()))


def masked(value: Any, hide: Callable[[Any], Any] = lambda text: MASK, secret: bool = False) -> Any:
    """A copy of the value in which `hide` has replaced all text under a secret name."""
    if isinstance(value, str | bytes):
        return hide(value) if secret else value
    if isinstance(value, dict):
        return {key: masked(item, hide, secret or is_secret(key)) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return type(value)(masked(item, hide, secret) for item in value)
    if isinstance(value, Event | Reference) and (secret or _has_secret_pk(value.label)):
        value = replace(value, pk=masked(value.pk, hide, secret=True))
    if isinstance(value, Event):
        return replace(value, data=masked(value.data, hide), changes=masked(value.changes, hide))
    return value


def scrubber(arguments: dict[str, Any]) -> Callable[[str], str]:
    """A function that masks these arguments' secrets where an error message repeats them."""
    found: list[str | bytes] = []
    masked(arguments, found.append)
    # Masking a very short secret would garble the message, and its gaps would spell the secret.
    forms = {form for secret in found if len(secret) > 3 for form in _spellings(secret)}
    secrets = sorted(forms, key=len, reverse=True)

    def scrub(text: str) -> str:
        for secret in secrets:
            text = text.replace(secret, MASK)
        return text

    return scrub


def _spellings(secret: str | bytes) -> list[str]:
    """The secret as it is, as `repr` writes it, and as it stands in a URL."""
    if isinstance(secret, str):
        return [secret, repr(secret)[1:-1], *_spellings(secret.encode(errors="replace"))]
    return [repr(secret)[2:-1], quote(secret), quote(secret, safe=""), quote_plus(secret)]


def _has_secret_pk(label: object) -> bool:
    try:
        meta = apps.get_model(str(label))._meta
    except (LookupError, ValueError):
        return False
    return is_secret(meta.pk.name) or is_secret(meta.object_name)
