"""Which jobs a URL asks for, and one page of them without a scan of the table."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import chain
from typing import Any

from django import forms
from django.core.exceptions import BadRequest, ValidationError
from django.db.models import F, QuerySet

from django_jobs import monitoring
from django_jobs.admin import search
from django_jobs.admin.base import PAGE_SIZE
from django_jobs.engine import controls
from django_jobs.models import Job, State
from django_jobs.models.fields import to_utc
from django_jobs.models.job import CLAIM_ORDER, ENDED, RETRIABLE

COLUMNS = {
    "state": "state",
    "queue": "queue_name",
    "name": "name",
    "cause": "cause",
    "batch": "batch",
    "chain": "chain_id",
    "record": "record_hash",
}
INDEXED = {"batch", "chain", "record"}
# By plain id, the planner may walk the primary key past millions of newer jobs to reach a few.
NEWEST_FIRST = (F("pk") + 0).desc()


class IdField(forms.IntegerField):
    def __init__(self, max_value: int = 2**63 - 1) -> None:
        super().__init__(required=False, min_value=1, max_value=max_value)


def clean_id(text: str | None) -> Any:
    try:
        return IdField().clean(text)
    except ValidationError:
        raise BadRequest(f"An id is a whole number, not {text!r}.") from None


def as_drawn(jobs: QuerySet[Job], state: str | None, drawn: str | None) -> QuerySet[Job]:
    """Leave out the jobs that arrived or ended after the page was drawn. Nobody chose those."""
    if not drawn:
        return jobs
    try:
        moment = to_utc(datetime.fromisoformat(drawn))
    except (ValueError, OverflowError):
        raise BadRequest(f"{drawn!r} is not the time at which a page was drawn.") from None
    if state in ENDED:
        return jobs.exclude(finished_at__gt=moment)
    return jobs.exclude(enqueued_at__gt=moment)


@dataclass
class Page:
    ids: list[int]
    # Where the next page starts: by its number, or in a search, below an id.
    next_number: int | None = None
    next_before: int | None = None
    total: monitoring.Count | None = None


class Filters(forms.Form):
    state = forms.ChoiceField(required=False, choices=State.choices)
    queue = forms.CharField(required=False)
    name = forms.CharField(required=False)
    cause = forms.CharField(required=False)
    batch = IdField()
    chain = IdField()
    record = forms.CharField(required=False)
    q = forms.CharField(required=False, max_length=200)
    p = IdField(max_value=10**6)
    before = IdField()

    @property
    def given(self) -> dict[str, Any]:
        return {key: value for key in (*COLUMNS, "q") if (value := self.cleaned_data.get(key))}

    def page(self, jobs: QuerySet[Job]) -> Page:
        jobs, given = self.narrow(jobs), self.given
        if self._needs_search():
            before = self.cleaned_data["before"]
            named = self._named(jobs)
            ids, reached = search.first(*self._searched(jobs), before, PAGE_SIZE)
            ids = ([] if before else named) + [pk for pk in ids if pk not in named]
            return Page(ids, next_before=reached)
        number = self.cleaned_data["p"] or 1
        start = (number - 1) * PAGE_SIZE
        ids = list(self._in_order(jobs).values_list("pk", flat=True)[start : start + PAGE_SIZE + 1])
        total = monitoring.count(jobs) if given.keys() - {"state"} else None
        return Page(ids[:PAGE_SIZE], number + 1 if ids[PAGE_SIZE:] else None, total=total)

    def everything(self, jobs: QuerySet[Job]) -> Iterator[QuerySet[Job]]:
        """All that matches, in as many parts as a search takes."""
        jobs = self.narrow(jobs)
        if "q" not in self.given:
            yield jobs
            return
        named = self._named(jobs)
        found = (ids for ids, _ in search.scan(*self._searched(jobs.exclude(pk__in=named)), None))
        yield from map(controls.exactly, filter(None, chain([named], found)))

    def narrow(self, jobs: QuerySet[Job]) -> QuerySet[Job]:
        return jobs.filter(**{COLUMNS[k]: value for k, value in self.given.items() if k in COLUMNS})

    def _named(self, jobs: QuerySet[Job]) -> list[int]:
        match = re.fullmatch(r"#?\s*([0-9]{1,18})", self.cleaned_data["q"])
        return list(jobs.filter(pk=match[1]).values_list("pk", flat=True)) if match else []

    def _searched(self, jobs: QuerySet[Job]) -> tuple[QuerySet[Job], list[str]]:
        query = self.cleaned_data["q"]
        return jobs.none() if re.fullmatch(r"#\s*[0-9]+", query) else jobs, search.words_of(query)

    def _needs_search(self) -> bool:
        """Whether no index leads to these jobs."""
        given, state = self.given.keys(), self.cleaned_data["state"]
        if "q" in given:
            return True
        if given & INDEXED or state == "failed":
            return False
        return bool(given & {"name", "cause"} or ("queue" in given and state in ("", "done")))

    def _in_order(self, jobs: QuerySet[Job]) -> QuerySet[Job]:
        """The order that each state's index gives."""
        state = self.cleaned_data["state"]
        if self.given.keys() & INDEXED or state in RETRIABLE:
            return jobs.order_by(NEWEST_FIRST)
        if state == "done":
            return jobs.exclude(finished_at=None).order_by("-finished_at", "-pk")
        if state == "scheduled":
            return jobs.exclude(wake_at=None).order_by("wake_at")
        return jobs.order_by(*CLAIM_ORDER) if state else jobs.order_by("-pk")
