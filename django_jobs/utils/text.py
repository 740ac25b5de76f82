"""Making users' text safe to store and to print."""

import difflib
import hashlib
import re
from collections.abc import Iterable

_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
# Copying it is quicker than setting up a new one.
_EMPTY_HASH = hashlib.blake2b(digest_size=16)


def printable(text: str, limit: int | None = None) -> str:
    """Escape what a database would refuse or a terminal obey, and cut out the middle to fit."""
    if limit is not None:
        text = _cut(text, limit)
    text = _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
    return text if limit is None else _cut(text, limit)


def one_line(text: str, limit: int | None = None) -> str:
    return " ".join(printable(text, limit).split())


def digest(text: str) -> str:
    """Stands for the text in an index, whatever its length and the database's collation."""
    hasher = _EMPTY_HASH.copy()
    hasher.update(text.encode("utf-8", "surrogatepass"))
    return hasher.hexdigest()


def _cut(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    half = (limit - len(" [...] ")) // 2
    return f"{text[:half]} [...] {text[-half:]}"


def did_you_mean(word: object, candidates: Iterable[str]) -> str:
    spellings = {candidate.lower(): candidate for candidate in candidates}
    near = difflib.get_close_matches(str(word)[:255].strip().lower(), spellings, n=1)
    return f' Did you mean "{spellings[near[0]]}"?' if near else ""
