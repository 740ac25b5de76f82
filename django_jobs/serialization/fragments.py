"""Finding what is left of a secret that was cut short: its beginning, or its end.

pydantic, `reprlib` and `textwrap.shorten` leave an ellipsis at the cut, and a slice leaves nothing.
Ordinary text may begin as a secret does, so the less there is to show for a cut, the longer a
fragment must be. An end is found as a beginning is, with the text and the secrets reversed.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator

# The shortest fragment that counts beside an ellipsis, apart from other words, and anywhere.
_BESIDE_ELLIPSIS = 4
_APART = 6
_ANYWHERE = 16

# These two read the same in a reversed text.
_ELLIPSIS = re.compile(r"\W{0,3}(?:\.\.|…)")
_ONE_WORD = re.compile(r"[\W_]*([^\W\d_]*)[\W_]*")


class Fragments:
    def __init__(self) -> None:
        self._beginnings, self._ends = _Beginnings(), _Beginnings()

    def add(self, secret: str) -> None:
        self._beginnings.add(secret)
        self._ends.add(secret[::-1])

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        yield from self._beginnings.spans(text)
        for start, end in self._ends.spans(text[::-1]):
            yield len(text) - end, len(text) - start


class _Beginnings:
    def __init__(self) -> None:
        self._secrets: set[str] = set()
        self._openings: set[str] = set()
        self._sorted: list[str] = []

    def add(self, secret: str) -> None:
        if len(secret) > _BESIDE_ELLIPSIS:
            self._secrets.add(secret)
            self._openings.add(secret[:_BESIDE_ELLIPSIS])

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        """A long match is never read twice, which keeps the time linear in the text."""
        if len(self._sorted) != len(self._secrets):
            self._sorted = sorted(self._secrets)
        done = 0
        for start in range(len(text) - _BESIDE_ELLIPSIS + 1):
            if start >= done and text[start : start + _BESIDE_ELLIPSIS] in self._openings:
                length, secret = self._longest_match(text, start)
                end = start + len(secret[:length].rstrip())
                if end - start >= _BESIDE_ELLIPSIS and _is_fragment(text, start, end, secret):
                    done = end
                    yield start, done

    def _longest_match(self, text: str, start: int) -> tuple[int, str]:
        """In sorted order, the secret that shares the most with a text is one of its neighbours."""
        size = 2 * _ANYWHERE
        while True:
            window = text[start : start + size]
            at = bisect_left(self._sorted, window)
            neighbours = self._sorted[max(at - 1, 0) : at + 1]
            best = max((_shared_length(window, secret), secret) for secret in neighbours)
            if best[0] < size:
                return best
            size *= 2


def _shared_length(one: str, other: str) -> int:
    differences = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))


def _is_fragment(text: str, start: int, end: int, secret: str) -> bool:
    if end - start >= _ANYWHERE or _ELLIPSIS.match(text, end):
        return True
    if end - start < _APART or _splits_word(text, start) or _splits_word(text, end):
        return False
    # One whole word is no sign of a cut: "password" of "password1", or "invoice" of "invoice-17".
    word = _ONE_WORD.fullmatch(text, start, end)
    return not word or secret[word.end(1) - start :][:1].isalpha()


def _splits_word(text: str, at: int) -> bool:
    return 0 < at < len(text) and text[at - 1 : at + 1].isalnum()
