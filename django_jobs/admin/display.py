"""A job as the pages show it: masked, shortened, linked, and whatever its row holds."""

from __future__ import annotations

import pprint
import reprlib
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from django.apps import apps
from django.contrib.admin import AdminSite
from django.db import DataError, models
from django.utils.text import capfirst
from django.utils.translation import gettext as _

from django_jobs import monitoring
from django_jobs.api import registry
from django_jobs.exceptions import PayloadError
from django_jobs.models import Job
from django_jobs.models.job import Stage
from django_jobs.serialization import codec, payload
from django_jobs.serialization.event import Event
from django_jobs.utils.text import one_line, printable

_MOMENTS = [f.name for f in Job._meta.fields if isinstance(f, models.DateTimeField)]
_NUMBERS = [
    f.attname for f in Job._meta.fields if isinstance(f, models.IntegerField | models.ForeignKey)
]
_LONGEST = 20_000


class Value(NamedTuple):
    text: str
    url: str = ""
    is_record: bool = False


def load(ids: list[int], site: AdminSite) -> list[ShownJob]:
    jobs = Job.objects.defer("result_json")
    try:
        found = jobs.in_bulk(ids)
    except (DataError, ValueError, OverflowError):
        # Someone has stored a time that Python cannot hold, such as 'infinity'.
        if len(ids) > 1:
            return [shown for pk in ids for shown in load([pk], site)]
        found = jobs.defer(*_MOMENTS).in_bulk(ids)
        for job in found.values():
            vars(job).update(dict.fromkeys(_MOMENTS))
    return [ShownJob(found[pk], site) for pk in ids if pk in found]


def arguments_of(job: Job) -> dict[str, Any] | None:
    """The masked arguments, or None if they cannot be read. Raw text may hold secrets."""
    try:
        if not job.shown_arguments:
            payload.decode(job.payload)
    except (PayloadError, TypeError, AttributeError, RecursionError):
        return None
    return job.shown_arguments


class ShownJob:
    def __init__(self, job: Job, site: AdminSite) -> None:
        self.job, self.site = job, site
        self.arguments, self._results = arguments_of(job), monitoring.Results(job)
        for name in _NUMBERS:
            # SQLite lets any column hold text.
            if not isinstance(getattr(job, name), int | None):
                setattr(job, name, 0)

    @property
    def max_attempts(self) -> int | None:
        definition = registry.find(self.job.name)
        return definition.options.max_attempts if definition else None

    @property
    def blocked_by(self) -> str:
        gates = {
            Stage.WAITS_FOR_KEY: _("waits for its key"),
            Stage.WAITS_FOR_LIMIT: _("waits for its limit"),
        }
        return gates.get(self.job.stage) or _("waits for its chain")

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

    def stored(self, text: str, step: str | None = None) -> Value:
        """The job's result, or a step's."""
        try:
            shown = self.show(self._results.load(text, step))
            return shown._replace(text=self._results.scrub(shown.text))
        except (PayloadError, TypeError, AttributeError, RecursionError):
            return Value(_("This value cannot be read."))

    def show(self, value: Any, brief: bool = False) -> Value:
        if isinstance(value, Event | codec.Reference):
            return self._record(value)
        try:
            if isinstance(value, dict | list | tuple | set | frozenset):
                text = reprlib.repr(value) if brief else pprint.pformat(value, sort_dicts=False)
            else:
                text = str(value) or '""'
        except (ValueError, RecursionError):
            text = _("This value is too large to show.")
        return Value(one_line(text, 60) if brief else printable(text, _LONGEST))

    def _record(self, record: Event | codec.Reference) -> Value:
        name, url = str(record.label), ""
        with suppress(LookupError, ValueError):
            name = str(capfirst(apps.get_model(name)._meta.verbose_name))
            if getattr(record, "action", "") != "delete":
                url = monitoring.admin_url(record.label, record.pk, self.site)
        return Value(f"{one_line(name, 60)} {self.show(record.pk, brief=True).text}", url, True)
