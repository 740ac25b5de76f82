"""Finding secrets in text, however the text spells them.

An error seldom quotes a secret as it was given: it has been through `repr`, JSON, HTML or a URL,
often through several, and every library escapes a different set of characters. So the text is
unescaped instead, one layer at a time, and each match is traced back to its place in the original.
What cannot be undone piecemeal, such as base64, is searched for as another form of the secret.
"""

import base64
import html
import re
import string
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from django_jobs.serialization.fragments import Fragments
from django_jobs.serialization.secret_names import is_secret

type Span = tuple[int, int]

# Masking a shorter secret would garble the text, and the gaps would spell the secret.
SHORTEST = 4
# A longer secret is searched for in pieces, so that its middle is also found alone.
_PIECE = 64
_MOST_LAYERS = 3
_BASE64 = string.ascii_lowercase + string.digits + "+/-_"


class Finder:
    """Finds any number of secrets in a text, in a time that grows only with the text."""

    def __init__(self) -> None:
        # Each form, and whether it is base64 or hex.
        self._forms: dict[str, bool] = {}
        self._lengths_by_start: dict[str, set[int]] = {}
        self._fragments = Fragments()
        self._may_be_escaped = False

    def add(self, secret: str | bytes) -> None:
        if len(secret) < SHORTEST:
            return
        text = secret if isinstance(secret, str) else _decode(secret)
        self._may_be_escaped |= not (text.isascii() and text.isalnum())
        data = secret.encode(errors="replace") if isinstance(secret, str) else secret
        forms = dict.fromkeys(_encoded_forms(data), True) | dict.fromkeys(
            _quoted_forms(text), False
        )
        for form, is_encoded in forms.items():
            self._fragments.add(_fold(form))
            for piece in _pieces(_fold(form)):
                self._forms[piece] = is_encoded
                self._lengths_by_start.setdefault(piece[:SHORTEST], set()).add(len(piece))

    def spans(self, text: str) -> Iterator[Span]:
        if not self._forms:
            return
        for layer in _layers(text) if self._may_be_escaped or "%" in text else [_Layer(text)]:
            folded = _fold(layer.text)
            for first, last in self._fragments.spans(folded):
                yield layer.origin(first), layer.origin(last)
            for start in range(len(folded) - SHORTEST + 1):
                for length in self._lengths_by_start.get(folded[start : start + SHORTEST], ()):
                    if (found := folded[start : start + length]) in self._forms:
                        span = (start, start + len(found))
                        first, last = _widened(folded, *span) if self._forms[found] else span
                        yield layer.origin(first), layer.origin(last)


def replace_spans(text: str, spans: Iterable[Span], mask: str) -> str:
    """Put one mask in the place of each run of spans that touch or overlap."""
    parts, done = [], -1
    for start, end in sorted(spans):
        if start > done:
            parts += [text[max(done, 0) : start], mask]
        done = max(done, end)
    return "".join([*parts, text[max(done, 0) :]])


# Secrets that the text around them gives away.

_URL_PASSWORD = re.compile(r"""(?:://|:\\/\\/)[^\s/:"<>]{0,256}:(?!\d*[/?#])([^\s/"<>]{1,512})@""")
# A slash in a password should be escaped, but generated ones are pasted in as they are.
_URL_PASSWORD_WITH_SLASH = re.compile(
    r"""://[^\s/:"<>\[]{0,256}:(?!\d+[/?#])([^\s:@"<>]{1,512})@"""
)
_AUTHORIZATION = re.compile(
    r"""(?i)authori[sz]ation\\?["']?\s?[:=,]\s?b?\\?["']?(?:bearer|basic|token) ([\w.~+/=-]+)"""
)
_QUERY_PARAMETER = re.compile(r"""(?:[?&]|&amp;)([\w.-]{1,64})=([^\s&#"'<>\\)]+)""")
_QUOTED_ITEM = re.compile(
    r"""["']([\w.-]{1,64})["']: ?b?(?:"((?:[^"\\\n]|\\.)++)"|'((?:[^'\\\n]|\\.)++)')"""
)


def labelled_spans(text: str) -> Iterator[Span]:
    """Where a text has a URL's password, or a header, query parameter or item named as a secret."""
    if not (":" in text or "=" in text or "," in text):
        return
    for pattern in (_URL_PASSWORD, _URL_PASSWORD_WITH_SLASH, _AUTHORIZATION):
        for match in pattern.finditer(text):
            yield match.span(1)
    for pattern in (_QUERY_PARAMETER, _QUOTED_ITEM):
        for match in pattern.finditer(text):
            if is_secret(match[1]):
                yield match.span(match.lastindex or 0)


# The forms of a secret.


def _quoted_forms(text: str) -> Iterator[str]:
    yield from (text, text.upper(), text.strip(), " ".join(text.split()))
    # As a form's field, SQL, CSV and two kinds of shell quoting have it.
    for old, new in ((" ", "+"), ("'", "''"), ('"', '""'), ("'", "'\"'\"'"), ("'", "'\\''")):
        yield text.replace(old, new)
    # A traceback may indent the lines of a private key.
    yield from (line.strip() for line in text.splitlines() if len(line) >= 16)


def _encoded_forms(data: bytes) -> Iterator[str]:
    yield data.hex()
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield encode(data).decode()
        # Inside longer data, such as Basic authentication's "user:password", the secret may start
        # at any of the three bytes of a group. Whole groups do not depend on their neighbours.
        for skipped in range(3):
            whole = (len(data) - skipped) // 3 * 3
            if whole >= 6:
                yield encode(data[skipped : skipped + whole]).decode()


def _widened(text: str, start: int, end: int) -> Span:
    """Take in the base64 groups on either side, which the secret shares with its neighbours."""
    before = text[max(0, start - 4) : start]
    after = text[end : end + 4]
    start -= len(before) - len(before.rstrip(_BASE64))
    return start, end + len(after) - len(after.lstrip(_BASE64 + "="))


def _pieces(form: str) -> list[str]:
    if len(form) <= _PIECE:
        return [form] if len(form) >= SHORTEST else []
    return [
        *(form[at : at + _PIECE] for at in range(0, len(form) - _PIECE, _PIECE)),
        form[-_PIECE:],
    ]


def _fold(text: str) -> str:
    """Lower case, with every character still in its place."""
    return text.replace("İ", "i").lower().replace("ς", "\N{GREEK SMALL LETTER SIGMA}")


def _decode(data: bytes) -> str:
    """As UTF-8, and as Latin-1 where it is not."""
    text = data.decode(errors="surrogateescape")
    return re.sub("[\udc80-\udcff]", lambda match: chr(ord(match[0]) - 0xDC00), text)


# Unescaping.


def _one_character(prefix: str) -> str:
    """A pattern for the escaped bytes of one UTF-8 character, or else for one escaped byte."""
    more = f"(?:{prefix}[89ab][0-9a-f])"
    first = "[0-9a-f]"
    return f"{prefix}(?:[cd]{first}{more}|e{first}{more}{{2}}|f[0-4]{more}{{3}}|{first}{{2}})"


def _read_bytes(escape: str) -> str:
    return _decode(bytes.fromhex(re.sub(r"\\[xX]|%", "", escape)))


def _read_backslash(escape: str) -> str:
    if len(escape) == 2:
        return dict(zip("nrtbf0", "\n\r\t\b\f\0", strict=True)).get(escape[1], escape[1])
    if escape[1] in "xX":
        return _read_bytes(escape)
    with suppress(UnicodeError):
        halves = escape.encode().decode("unicode_escape")
        return halves.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    return escape


_BACKSLASH = (
    r"\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|\\(?-i:U)00[01][0-9a-f]{5}|\\(?-i:u)[0-9a-f]{4}|"
    + _one_character(r"\\x")
    + r"|\\[^a-z1-9]|\\(?-i:[nrtbf])"
)
_ESCAPES: list[tuple[re.Pattern[str], Callable[[str], str]]] = [
    (re.compile(_BACKSLASH, re.IGNORECASE | re.ASCII), _read_backslash),
    (re.compile(_one_character("%"), re.IGNORECASE | re.ASCII), _read_bytes),
    (re.compile(r"&#?\w{1,10};"), html.unescape),
]


class _Layer:
    """A text with some escapes undone, which knows where each of its characters came from."""

    def __init__(self, text: str, outer: _Layer | None = None) -> None:
        self.text, self.outer = text, outer
        self.depth: int = outer.depth + 1 if outer else 0
        # The position after each undone escape, here and in the outer text.
        self.marks, self.outer_marks = [0], [0]

    def origin(self, position: int) -> int:
        if self.outer is None:
            return position
        index = bisect_right(self.marks, position) - 1
        return self.outer.origin(self.outer_marks[index] + position - self.marks[index])

    def unescaped(self, pattern: re.Pattern[str], read: Callable[[str], str]) -> _Layer:
        inner = _Layer("", self)

        def undo(match: re.Match[str]) -> str:
            plain = read(match[0])
            inner.marks.append(inner.marks[-1] + match.start() - inner.outer_marks[-1] + len(plain))
            inner.outer_marks.append(match.end())
            return plain

        inner.text = pattern.sub(undo, self.text)
        return inner


def _layers(text: str) -> Iterator[_Layer]:
    """The text, and what each order of unescaping makes of it."""
    waiting, seen = deque([_Layer(text)]), {text}
    while waiting:
        yield (layer := waiting.popleft())
        for pattern, read in _ESCAPES if layer.depth < _MOST_LAYERS else ():
            inner = layer.unescaped(pattern, read)
            if inner.text not in seen:
                seen.add(inner.text)
                waiting.append(inner)
