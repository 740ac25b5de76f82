"""The near spelling, for error messages."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


def did_you_mean(word: object, candidates: Iterable[str]) -> str:
    spellings = {candidate.lower(): candidate for candidate in candidates}
    near = difflib.get_close_matches(str(word)[:255].strip().lower(), spellings, n=1)
    return f' Did you mean "{spellings[near[0]]}"?' if near else ""
