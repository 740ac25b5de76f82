"""A job as the pages show it: masked, shortened, linked, and whatever its row holds."""

import pprint
import reprlib
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from django.apps import apps
from django.db import DataError, models
from django.utils.text import capfirst
from django.utils.translation import gettext as _

from django_jobs.api import registry, scopes
from django_jobs.api.access import Viewer
from django_jobs.db import clock
from django_jobs.exceptions import PayloadError
from django_jobs.internals.querysets import has_filters
from django_jobs.models import Job
from django_jobs.models.fields import to_utc
from django_jobs.models.states import ENDED
from django_jobs.monitoring import waits
from django_jobs.monitoring.links import record_url
from django_jobs.serialization.event import Event
from django_jobs.serialization.placeholders import Reference
from django_jobs.store.outcomes import UNSTORABLE
from django_jobs.utils.text import one_line, printable

_MOMENTS = [f.name for f in Job._meta.fields if isinstance(f, models.DateTimeField)]
_NUMBERS = [
    f.attname for f in Job._meta.fields if isinstance(f, models.IntegerField | models.ForeignKey)
]
_TRACE_HEADERS = ("sentry", "opentelemetry")
_LONGEST = 20_000


class Value(NamedTuple):
    text: str
    url: str = ""
    is_record: bool = False


def load(ids: list[int], viewer: Viewer) -> list[JobDisplay]:
    """The jobs that still exist and that the viewer gets to see, in the order of `ids`."""
    if has_filters(visible := viewer.site.get_model_admin(Job).get_queryset(viewer.request)):
        allowed = set(visible.filter(pk__in=ids).values_list("pk", flat=True))
        ids = [pk for pk in ids if pk in allowed]
    found = _read(ids)
    rows = [JobDisplay(found[pk], viewer) for pk in ids if pk in found]
    reasons = waits.Reasons(found.values())
    for row in rows:
        row.wait = reasons.of(row.job)
    return rows


def _read(ids: list[int]) -> dict[int, Job]:
    jobs = Job.objects.defer("result_json")
    try:
        return jobs.in_bulk(ids)
    except DataError, ValueError, OverflowError:
        # Someone has stored a time that Python cannot hold, such as 'infinity'.
        if len(ids) > 1:
            return {pk: job for each in ids for pk, job in _read([each]).items()}
        found = jobs.defer(*_MOMENTS).in_bulk(ids)
        for job in found.values():
            vars(job).update(dict.fromkeys(_MOMENTS))
        return found


def text_of(value: Any, brief: bool = False) -> str:
    """A masked value as the pages write it, before it is cut to fit."""
    if isinstance(value, Event | Reference):
        name = str(value.label)
        with suppress(LookupError, ValueError):
            name = str(capfirst(apps.get_model(name)._meta.verbose_name))
        return f"{name} {text_of(value.pk, brief=True)}"
    try:
        if isinstance(value, dict | frozendict | list | tuple | set | frozenset):
            return reprlib.repr(value) if brief else pprint.pformat(value, sort_dicts=False)
        return str(value) or '""'
    except ValueError, RecursionError:
        return _("This value is too large to show.")


class JobDisplay:
    # What it waits for, if it does.
    wait: waits.Wait | None = None

    def __init__(self, job: Job, viewer: Viewer) -> None:
        self.job, self.viewer, self.redactor = job, viewer, viewer.redactor(job)
        self.arguments = self.redactor.arguments
        for name in _NUMBERS:
            # SQLite lets any column hold text.
            if not isinstance(getattr(job, name), int | None):
                setattr(job, name, 0)

    @property
    def max_attempts(self) -> int | None:
        definition = registry.find(self.job.name)
        return definition.options.max_attempts if definition else None

    @cached_property
    def error(self) -> str:
        return self.text(self.job.last_error)

    @property
    def refresh(self) -> int | None:
        """In how many seconds a page that follows this job should look again."""
        if self.job.state in ENDED:
            return None
        due = self.job.run_after
        return 15 if due and due.year < 9999 and to_utc(due) > clock.after(60) else 2

    @property
    def contexts(self) -> list[tuple[str, Value]]:
        return self._named_values(self.redactor.envelope.get("context"))

    @property
    def meta(self) -> list[tuple[str, Value]]:
        values = self._named_values(self.redactor.envelope.get("meta"))
        return [(name, value) for name, value in values if name not in _TRACE_HEADERS]

    @property
    def scope(self) -> str:
        """The job's tenant as the list's filter takes it, unless that would show a secret."""
        scope = scopes.of_payload(self.job.payload)
        return scopes.to_text(scope) if scope and self.redactor.value(scope) == scope else ""

    @cached_property
    def event(self) -> Event | None:
        for value in (self.arguments or {}).values():
            if isinstance(value, Event) and type(value.data) is type(value.changes) is dict:
                return value
        return None

    @property
    def changed(self) -> str:
        return one_line(", ".join(map(str, self.event.changes if self.event else ())), 60)

    @property
    def summary(self) -> list[tuple[str, Value]]:
        return [(name, self.show(v, brief=True)) for name, v in (self.arguments or {}).items()][:6]

    @property
    def details(self) -> list[tuple[str, Value]]:
        return [(name, self.show(value)) for name, value in (self.arguments or {}).items()]

    @property
    def fields(self) -> list[tuple[str, Value | None, Value]]:
        """The event's columns, changed ones first: the old value if it changed, and the new."""
        assert self.event
        changed = {
            name: (self.show(change[0]), self.show(change[1]))
            for name, change in self.event.changes.items()
            if isinstance(change, tuple | list) and len(change) == 2
        }
        same = {name: self.show(value) for name, value in self.event.data.items()}
        same |= {str(name): Value("OMITTED") for name in self.event.omitted}
        unchanged = [(name, None, value) for name, value in same.items() if name not in changed]
        return [*((name, old, new) for name, (old, new) in changed.items()), *unchanged]

    @property
    def is_event_hidden(self) -> bool:
        return self.event is not None and not self.viewer.may_view(self.event.label)

    def text(self, text: str) -> str:
        """An error, a traceback or other text of this job, with its secrets masked."""
        return printable(self.redactor.text(text))

    def stored(self, text: str, step: str | None = None) -> Value:
        """The job's result, or a step's."""
        if text.startswith(UNSTORABLE):
            return Value(_("Not stored: %s") % self.text(text.removeprefix(UNSTORABLE)))
        try:
            return self.show(self.redactor.result(text, step))
        except PayloadError, TypeError, AttributeError, RecursionError:
            return Value(_("This value cannot be read."))

    def show(self, value: Any, brief: bool = False) -> Value:
        """`value` must have been masked."""
        text = text_of(value, brief)
        if not isinstance(value, Event | Reference):
            return Value(one_line(text, 60) if brief else printable(text, _LONGEST))
        has_page = getattr(value, "action", "") != "delete" and self.viewer.may_view(value.label)
        url = record_url(self.job, value, self.viewer.site) if has_page else ""
        return Value(one_line(text, 120), url, is_record=True)

    def _named_values(self, values: object) -> list[tuple[str, Value]]:
        masked = self.redactor.value(values) if isinstance(values, dict) else {}
        return [(str(name), self.show(value)) for name, value in masked.items()]
