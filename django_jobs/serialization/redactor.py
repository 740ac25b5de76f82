"""Masking secrets in values, text and exceptions.

A redactor first learns the secrets: whatever stands under a secret name in the values that it is
given, and the passwords inside their URLs and connection strings. It then masks them wherever they
turn up, under any name and in any spelling. `api/redaction.py` builds the one for a job.
"""

import base64
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime
from decimal import Decimal
from itertools import chain, pairwise
from pathlib import PurePath
from typing import Any, NamedTuple
from urllib.parse import unquote
from uuid import UUID

from django.db import models
from django.utils.datastructures import MultiValueDict
from django.utils.safestring import SafeString

from django_jobs.serialization import codec, spellings, stand_ins
from django_jobs.serialization.event import OMITTED, Event
from django_jobs.serialization.placeholders import Reference, StoredObject
from django_jobs.serialization.secret_names import has_secret_pk, is_secret, is_secret_number

MASK = "********"

_TEXT = (str, bytes, bytearray, UUID, PurePath)
_NUMBERS = (int, float, Decimal)
_TIMES = (date, datetime)
# As a connection string, a command line or a cookie has it.
_ASSIGNMENT = re.compile(r"""(?<![\w.-])([\w.-]{1,64})=("[^"]+"|'[^']+'|[^\s;&"']+)""")
_SCHEME = re.compile(r"(?i)(bearer|basic|token) +(\S+)")

type Change = Callable[[Any, bool], Any]


class Secrecy(NamedTuple):
    """What the names above a value say: whether text there is secret, and whether a number is."""

    text: bool = False
    numbers: bool = False
    # False in an event's changes, where ("token", "sso") is an old value and a new one.
    has_named_pairs: bool = True

    def under(self, name: object) -> Secrecy:
        return Secrecy(True, self.numbers or is_secret_number(name)) if is_secret(name) else self


_PUBLIC = Secrecy()


class Redactor:
    def __init__(self, may_view: Callable[[str], bool] = lambda label: True) -> None:
        """The values of a record whose model's label fails `may_view` count as secrets too."""
        self.may_view = may_view
        self._secrets: set[str | bytes] = set()
        self._finder = spellings.Finder()
        # The labels of the records met so far that fail `may_view`, and have only their key here.
        self._hidden_references: set[str] = set()

    @property
    def has_secrets(self) -> bool:
        return bool(self._secrets)

    def learn(self, value: Any, name: str = "") -> None:
        """Mask from now on the secrets that this value holds, or is if its name says so."""
        self._rebuild(value, _PUBLIC.under(name), self._learn_leaf)

    def text(self, text: str) -> str:
        """Mask before cutting or wrapping the text, which would leave a part of a secret."""
        return self._without_secrets(text)

    def value(self, value: Any, name: str = "") -> Any:
        """A masked copy for showing, with placeholders for records and objects.

        The value's own secrets are learnt first, since one part of it may repeat another.
        """
        self.learn(value, name)
        return self._masked(value, name)

    def exception(self, error: BaseException) -> BaseException:
        """What to hand to logging or an error tracker: the error itself only if that is safe."""
        if not self.has_secrets and all(self.text(t) == t for t in stand_ins.texts_of(error)):
            return error
        return stand_ins.copy(error, self.text)

    def _without_secrets(self, text: str) -> str:
        spans = chain(self._finder.spans(text), spellings.labelled_spans(text))
        return spellings.replace_spans(text, spans, MASK)

    def _masked(self, value: Any, name: str = "") -> Any:
        return self._rebuild(value, _PUBLIC.under(name), self._mask_leaf)

    def _learn_leaf(self, leaf: Any, is_hidden: bool) -> Any:
        if isinstance(leaf, models.Model):
            loaded = {name: value for name, value in vars(leaf).items() if name[0] != "_"}
            self.learn({n: v for n, v in loaded.items() if isinstance(v, (*_TEXT, Mapping))})
        elif is_hidden:
            self._add(bytes(leaf) if isinstance(leaf, bytes | bytearray) else _as_text(leaf))
        if isinstance(leaf, str):
            for secret in _secrets_inside(leaf, is_hidden):
                self._add(secret)
                self._add(unquote(secret))
        return leaf

    def _add(self, secret: str | bytes) -> None:
        if secret and secret != MASK and secret not in self._secrets:
            self._secrets.add(secret)
            self._finder.add(secret)

    def _mask_leaf(self, leaf: Any, is_hidden: bool) -> Any:
        if is_hidden:
            return MASK
        if isinstance(leaf, str) and not self._secrets and leaf.isalnum():
            return leaf
        if isinstance(leaf, bytes | bytearray):
            shown = self._without_secrets(leaf.decode(errors="surrogateescape"))
            return shown.encode(errors="surrogateescape")
        if isinstance(leaf, _NUMBERS):
            digits = _as_text(leaf)
            return MASK if len(digits) >= spellings.SHORTEST and digits in self._secrets else leaf
        if isinstance(leaf, models.Model):
            return leaf
        shown = self._without_secrets(str(leaf))
        return leaf if shown == str(leaf) else shown

    def _rebuild(
        self, value: Any, secrecy: Secrecy, change: Change, path: tuple[int, ...] = ()
    ) -> Any:
        """Copy a value, putting `change(leaf, whether its names make it secret)` for each leaf."""
        kind = type(value)
        if value is None or value is OMITTED or kind is bool:
            return value
        if kind in _NUMBERS or kind in _TIMES:
            return change(value, secrecy.numbers)
        if kind in _TEXT or kind is SafeString or isinstance(value, PurePath):
            return change(value, secrecy.text)
        # A running job may have made its own arguments contain themselves.
        if id(value) in path or len(path) > codec.MAX_DEPTH:
            return MASK
        path = (*path, id(value))

        def inner(item: Any, secrecy: Secrecy = secrecy) -> Any:
            return self._rebuild(item, secrecy, change, path)

        if isinstance(value, Mapping) and not isinstance(value, MultiValueDict):
            items = {inner(k, _PUBLIC): inner(v, secrecy.under(k)) for k, v in value.items()}
            return frozendict(items) if isinstance(value, frozendict) else items
        if kind in (list, tuple):
            return kind(map(inner, value, _secrecy_of_items(value, secrecy), strict=True))
        if kind in (set, frozenset):
            return kind(map(inner, value))
        if kind is Event or kind is Reference:
            return self._rebuild_record(value, secrecy, inner)
        if kind is StoredObject:
            if value.kind == "enum":
                return value
            return replace(value, state=inner(value.shown_state, secrecy.under(value.class_name)))
        if isinstance(value, models.Model):
            change(value, False)
        # Any other live object is shown as it would be stored.
        try:
            stored = codec.loads(codec.dumps(value), codec.unloaded)
        except Exception:
            return change(f"<{kind.__qualname__}>", False)
        return value if type(stored) is kind else inner(stored)

    def _rebuild_record(self, record: Any, secrecy: Secrecy, inner: Callable[..., Any]) -> Any:
        if isinstance(loaded := vars(record).get("instance"), models.Model):
            self.learn(loaded)
        is_hidden = not self.may_view(record.label)
        # A key of text may be a name or an address, whereas a number says nothing.
        is_secret_pk = secrecy.text or is_hidden or has_secret_pk(record.label)
        record = replace(record, pk=inner(record.pk, Secrecy(text=is_secret_pk)))
        if type(record) is Reference:
            if is_hidden:
                self._hidden_references.add(str(record.label))
            return record
        inside = Secrecy(is_hidden, is_hidden)
        data, changes = (
            inner(record.data, inside),
            inner(record.changes, inside._replace(has_named_pairs=False)),
        )
        if is_hidden:
            return replace(record, data={}, changes={}, omitted=())
        return replace(record, data=data, changes=changes)


def _secrecy_of_items(items: Any, secrecy: Secrecy) -> Iterator[Secrecy]:
    """An item may be named by the one before: `("Authorization", x)`, `["--password", x]`."""
    pattern = r"[\w-]+" if len(items) == 2 and secrecy.has_named_pairs else r"--?[\w-]+"
    for before, item in pairwise([None, *items]):
        is_named = isinstance(before, str) and re.fullmatch(pattern, before)
        is_option = isinstance(item, str) and item.startswith("--")
        yield secrecy.under(before) if is_named and not is_option else secrecy


def _secrets_inside(text: str, is_hidden: bool) -> Iterator[str]:
    """The parts of a text that an error could quote without the rest."""
    for start, end in spellings.labelled_spans(text):
        yield text[start:end]
    for match in _ASSIGNMENT.finditer(text) if "=" in text else ():
        name, value = match[1], match[2].strip("\"'")
        if is_secret_number(name) if value.isdigit() else is_secret(name):
            yield value
    if is_hidden and (header := _SCHEME.fullmatch(text)):
        yield header[2]
        if header[1].lower() == "basic":
            with suppress(ValueError):
                yield base64.b64decode(header[2]).decode().partition(":")[2]


def _as_text(leaf: Any) -> str:
    # Python refuses to write an integer of thousands of decimal digits.
    return hex(leaf) if isinstance(leaf, int) and leaf.bit_length() > 2000 else str(leaf)
