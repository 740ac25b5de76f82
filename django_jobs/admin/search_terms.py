"""What a search asks for. Whatever a page or an alert shows of a job can be pasted in.

A query is matched twice. SQL narrows the jobs down by what their stored text must contain, and
Python then checks each against what this user would be shown of it, so masked text never matches.
"""

import json
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from django.apps import apps
from django.core.exceptions import ValidationError
from django.db.models import Model, Q

from django_jobs.admin.display import text_of
from django_jobs.api import registry, scopes
from django_jobs.api.access import Viewer
from django_jobs.models import Job
from django_jobs.serialization.event import Event
from django_jobs.serialization.placeholders import Reference, StoredObject
from django_jobs.serialization.record_hashes import record_hash
from django_jobs.serialization.redactor import MASK
from django_jobs.serialization.secret_names import PAYLOAD_PATTERN, has_secret_pk, is_secret

TEXT_COLUMNS = ("name", "queue_name", "last_error", "cause")

# A label that an alert puts before a value, and the marks of text that was cut to fit.
_DECORATION = re.compile(r"^(?:job|record|error|queue):|\[\.\.\.\]|\.\.\.|…")
_WORD = re.compile(r'(?<!\S)"([^"]+)"(?!\S)|(\S+)')
_JOB_ID = re.compile(r"#([0-9]{1,18})")
# How Python writes values that are stored otherwise.
_ONLY_SHOWN = re.compile(r"none|decimal|date(time)?|time(delta|zone)?|tzinfo|utc|uuid|(frozen)?set")
_MOST_PIECES = 12


def fold(text: str) -> str:
    """Text as it is compared. Python would lower "İ" to an "i" and a combining dot."""
    return unicodedata.normalize("NFC", text).replace("İ", "i").lower()


class Query:
    def __init__(self, text: str, viewer: Viewer) -> None:
        self.viewer = viewer
        text = " ".join(_DECORATION.sub(" ", fold(text).strip()).split())
        text = re.sub(r"#\s+(?=[0-9])", "#", text)
        # Records, as pages and alerts write them: a model, the words for it, and a key.
        self.records: list[tuple[type[Model], str, str]] = []
        self.number = int(text) if re.fullmatch("[0-9]{1,18}", text) else None
        words = _WORD.findall(self._take_records(text))
        self.words = [phrase or word.rstrip(",:;") or word for phrase, word in words]

    def __bool__(self) -> bool:
        return bool(self.words or self.records)

    @property
    def job_id(self) -> int | None:
        """The id in `#11` or `shop.jobs.charge #11`, which may be all that is asked for."""
        ids = [int(match[1]) for word in self.words if (match := _JOB_ID.fullmatch(word))]
        return ids[0] if len(ids) == 1 else None

    @property
    def is_only_an_id(self) -> bool:
        return self.job_id is not None and len(self.words) == 1 and not self.records

    def by_index(self) -> Q | None:
        """The likeliest matches, which an index finds however old they are."""
        if job_id := self.job_id or self.number:
            return Q(pk=job_id)
        hashes = [record_hash(model, pk) for model, _, pk in self.records]
        return Q(record_hash__in=hashes) if hashes else None

    def candidates(self) -> Q:
        """A filter that every matching job passes, and that `matches` then narrows down."""
        needles = [re.sub(r"^\w+=", "", word) for word in self.words if word != f"#{self.job_id}"]
        needles += [pk for _, _, pk in self.records]
        pieces = {piece for text in needles for piece in re.findall(r"\w+", text.replace("_", " "))}
        stored = sorted((p for p in pieces if not _ONLY_SHOWN.fullmatch(p)), key=len, reverse=True)
        needed = [_may_contain(piece) for piece in stored[:_MOST_PIECES]]
        return self._may_hold_secret | Q(*needed) if needed else Q()

    def matches(self, job: Job) -> bool:
        if job.pk == self.number:
            return True
        redactor = self.viewer.redactor(job)
        arguments = redactor.arguments or {}
        values = [*arguments.values(), *redactor.value(scopes.of_payload(job.payload)).values()]
        leaves = list(_leaves(values))
        texts = [job.name, job.queue_name, job.cause, redactor.text(job.last_error)]
        shown = fold("\0".join([*texts, *map(text_of, [*values, *leaves])]).replace(MASK, "\0"))
        pairs = [fold(f"{name}={text_of(value)}") for name, value in arguments.items()]
        records = {
            (str(leaf.label).lower(), fold(str(leaf.pk)))
            for leaf in leaves
            if isinstance(leaf, Event | Reference)
        }
        return all(
            (model._meta.label_lower, pk) in records or _has_whole(f"{words} {pk}", shown)
            for model, words, pk in self.records
        ) and all(self._has_word(word, job, shown, pairs) for word in self.words)

    def _has_word(self, word: str, job: Job, shown: str, pairs: list[str]) -> bool:
        if _JOB_ID.fullmatch(word):
            return word == f"#{job.pk}" or _has_whole(word, shown)
        if "=" in word:
            # `n=9` is not `n=98`, but `name=Ada` is how `name=Ada Lovelace` begins.
            whole = rf"{re.escape(word)}(?![0-9])" if word[-1].isdigit() else re.escape(word)
            if any(re.match(whole, pair) for pair in pairs):
                return True
        return word in shown

    def _take_records(self, text: str) -> str:
        names = [
            (fold(str(words)), model)
            for model in apps.get_models()
            if model._meta.app_label != "django_jobs"
            for words in (model._meta.label, model._meta.verbose_name)
        ]
        for words, model in sorted(names, key=lambda pair: -len(pair[0])):
            if words not in text or '"' in text:
                continue
            # Any word could be a key of text, so one counts only if it has a digit.
            if match := re.search(rf"(?<!\S){re.escape(words)} (\S*[0-9]\S*)", text):
                with suppress(ValidationError):
                    model._meta.pk.to_python(match[1])
                    self.records.append((model, words, match[1]))
                    text = f"{text[: match.start()]} {text[match.end() :]}"
        return text

    @cached_property
    def _may_hold_secret(self) -> Q:
        """The jobs that are candidates whatever the words are.

        If SQL passed such a job only when a word occurs in its secret, the time that a search takes
        would give the secret away.
        """
        harmless = [
            name
            for name, definition in list(registry.definitions.items())
            if not any(map(is_secret, definition.signature.parameters))
        ]
        labels = [model._meta.label_lower for model in apps.get_models()]
        hidden = [each for each in labels if has_secret_pk(each) or not self.viewer.may_view(each)]
        return ~Q(name__in=harmless) | Q(payload__iregex="|".join([PAYLOAD_PATTERN, *hidden]))


def _has_whole(phrase: str, text: str) -> bool:
    return phrase in text and bool(re.search(rf"(?<!\w){re.escape(phrase)}(?!\w)", text))


def _may_contain(word: str) -> Q:
    """SQL cannot ignore the case of an escaped or non-ASCII letter, so those go one by one."""
    in_text, in_payload = dict.fromkeys(TEXT_COLUMNS, Q()), Q()
    for piece in list(dict.fromkeys(re.findall(r"[\x00-\x7f]+|.", word)))[:_MOST_PIECES]:
        forms = {piece} if piece.isascii() else {piece, piece.upper()}
        forms |= {"İ"} if "i" in piece else set()
        in_payload &= _any_of("payload", {json.dumps(form)[1:-1] for form in forms})
        in_text = {column: so_far & _any_of(column, forms) for column, so_far in in_text.items()}
    return Q(*in_text.values(), in_payload, _connector=Q.OR)


def _any_of(column: str, forms: set[str]) -> Q:
    return Q(*((f"{column}__icontains", form) for form in sorted(forms)), _connector=Q.OR)


def _leaves(value: Any) -> Iterator[Any]:
    """The plain values and the records inside a masked value."""
    if isinstance(value, Event):
        yield value
        yield from _leaves([value.action, value.label, value.data, value.changes])
    elif isinstance(value, Reference):
        yield from (value, value.label)
    elif isinstance(value, StoredObject):
        yield from _leaves(value.state)
    elif isinstance(value, dict | frozendict):
        yield from _leaves(list(value.items()))
    elif isinstance(value, list | tuple | set | frozenset):
        for item in value:
            yield from _leaves(item)
    else:
        yield value
