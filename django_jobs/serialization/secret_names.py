"""Telling from a name, such as a parameter's, a key's or a header's, that its value is secret."""

import re
from functools import lru_cache

from django.apps import apps

# A name is judged as lower-case words joined by "_": `X-Auth-Token` as `x_auth_token`.
_WORD_BREAK = re.compile(r"[^a-zA-Z]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")

# These also count at the end of a longer word, as in `dbpassword`.
_ENDINGS = (
    "pass_?(word|wd|phrase|code)|pwd|secret|token|credential|authori[sz]ation"
    "|(api|access|secret|private)_?key"
)
_WORDS = "[th]?otp|pw|creds|jwt|bearer|cookie|cvv|cvc|session_?id|card_?number"
# These are too common to count anywhere but last: `db_pass` is secret, and `pass_mark` is not.
_LAST_WORDS = "pass|pin|auth"
_SUFFIX = "(_(code|number|value|header))?"

_SECRET = re.compile(
    rf"({_ENDINGS}|(?<![a-z])({_WORDS}))s?(?![a-z])|(?<![a-z])({_LAST_WORDS}){_SUFFIX}$|_key$"
)
_SECRET_NUMBER = re.compile(
    rf"({_ENDINGS}|(?<![a-z])({_WORDS}|{_LAST_WORDS}))((?<!token)s)?{_SUFFIX}$"
)
_QUANTITY = re.compile(r"(max|min|num|n|total)_|.*_per_")
_OMITTED_FIELD = re.compile(r"(password|secret|token|credential|(?<![a-z])otp)s?(?![a-z])|_key$")

# Finds every payload in which a redactor could find a secret, and more. It is to be matched without
# regard to case, and keeps to the syntax that all of the databases share.
PAYLOAD_PATTERN = (
    "pass|pw|secret|token|cred|auth|otp|jwt|bearer|cookie|cv[vc]|session|card|pin|key"
    '|/[^ /:]*:[^ /"]*@|://[^ /:]*:[^ :"]*@'
)


def is_secret(name: object) -> bool:
    """True for `password2`, `apiKey` and `X-Auth-Token`; false for `secretary` and `footprint`."""
    return isinstance(name, str) and _is_secret_text(name[-200:])


def is_secret_number(name: object) -> bool:
    """Whether even a number is secret under this name: `otp`, but not `max_tokens`, `token_id`."""
    if not isinstance(name, str):
        return False
    words = _words(name[-200:])
    return bool(_SECRET_NUMBER.search(words)) and not _QUANTITY.match(words)


def is_omitted_field(name: str) -> bool:
    """Whether events leave out a text field of this name.

    This is narrower than `is_secret`. Masking too much costs a reader little, whereas omitting a
    field takes it away from the handlers.
    """
    return bool(_OMITTED_FIELD.search(_words(name)))


def has_secret_pk(label: object) -> bool:
    """Whether a model's primary key is itself a secret, as a session's or an API token's is."""
    try:
        meta = apps.get_model(str(label))._meta
    except LookupError, ValueError:
        return False
    return is_secret(meta.pk.name) or is_secret(meta.object_name)


@lru_cache(maxsize=4096)
def _is_secret_text(name: str) -> bool:
    return bool(_SECRET.search(_words(name)))


def _words(name: str) -> str:
    return _WORD_BREAK.sub("_", name).strip("_").lower()
