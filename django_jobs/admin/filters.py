"""Which jobs a URL asks for, and one page of them without a scan of the table."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from django import forms
from django.core.exceptions import BadRequest, ValidationError
from django.db.models import QuerySet
from django.utils.translation import gettext as _

from django_jobs import monitoring
from django_jobs.admin import search
from django_jobs.admin.base import PAGE_SIZE
from django_jobs.admin.search_terms import Query
from django_jobs.api import scopes
from django_jobs.api.access import Viewer
from django_jobs.db.connection import current
from django_jobs.exceptions import PayloadError
from django_jobs.models import Job, State
from django_jobs.models.fields import to_utc
from django_jobs.models.job import CLAIM_ORDER
from django_jobs.models.scopes import in_scope
from django_jobs.models.states import ENDED, RETRIABLE

COLUMNS = {
    "state": "state",
    "queue": "queue_name",
    "name": "name",
    "cause": "cause",
    "failure": "failure_hash",
    "limit": "limit_hash",
    "group": "group_hash",
    "batch": "batch",
    "chain": "chain_id",
    "record": "record_hash",
}
INDEXED = {"batch", "chain", "record", "limit"}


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
    except ValueError, OverflowError:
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
    failure = IdField()
    limit = forms.CharField(required=False)
    group = forms.IntegerField(required=False, min_value=-(2**63), max_value=2**63 - 1)
    tenant = forms.CharField(required=False)
    batch = IdField()
    chain = IdField()
    record = forms.CharField(required=False)
    q = forms.CharField(required=False, max_length=1100)
    p = IdField(max_value=10**6)
    before = IdField()

    def __init__(self, data: Any, viewer: Viewer) -> None:
        super().__init__(data)
        self.viewer = viewer

    def clean_tenant(self) -> str:
        text: str = self.cleaned_data["tenant"]
        try:
            self.scope = scopes.from_text(text) if text else None
        except PayloadError:
            raise ValidationError(_("This names no tenant.")) from None
        return text

    @property
    def given(self) -> dict[str, Any]:
        keys = (*COLUMNS, "tenant", "q")
        return {key: value for key in keys if (value := self.cleaned_data.get(key))}

    @cached_property
    def query(self) -> Query:
        return Query(self.cleaned_data.get("q", ""), self.viewer)

    def page(self, jobs: QuerySet[Job]) -> Page:
        jobs = self.narrow(jobs)
        if self._needs_search():
            before = self.cleaned_data["before"]
            ids, reached = search.first(jobs, self.query, before, PAGE_SIZE)
            total = None if before or reached else monitoring.Count(len(ids))
            return Page(ids, next_before=reached, total=total)
        number = self.cleaned_data["p"] or 1
        start = (number - 1) * PAGE_SIZE
        ids = _slice(self._in_order(jobs), start, PAGE_SIZE + 1)
        total = monitoring.count(jobs) if self.given.keys() - {"state"} else None
        return Page(ids[:PAGE_SIZE], number + 1 if ids[PAGE_SIZE:] else None, total=total)

    def everything(self, jobs: QuerySet[Job]) -> Iterator[QuerySet[Job]]:
        """All that matches, in as many parts as a search takes."""
        jobs = self.narrow(jobs)
        if "q" not in self.given:
            yield jobs
            return
        for ids in search.every(jobs, self.query):
            yield Job.objects.filter(pk__in=ids)

    def narrow(self, jobs: QuerySet[Job]) -> QuerySet[Job]:
        given = self.given
        if "failure" in given:
            # The index of the groups holds only failed jobs, so the query must say so.
            jobs = jobs.filter(state="failed")
        if self.scope is not None:
            jobs = jobs.filter(in_scope(self.scope))
        return jobs.filter(**{COLUMNS[k]: value for k, value in given.items() if k in COLUMNS})

    def _needs_search(self) -> bool:
        """Whether no index leads to these jobs."""
        given, state = self.given.keys(), self.cleaned_data["state"]
        if "q" in given:
            return True
        if given & {*INDEXED, "failure"}:
            return False
        if given & {"name", "cause", "tenant"}:
            return True
        return bool(given & {"queue", "group"}) and state in ("", "done")

    def _in_order(self, jobs: QuerySet[Job]) -> list[QuerySet[Job]]:
        """The jobs in the order that an index gives, in two parts where that takes two indexes."""
        state = self.cleaned_data["state"]
        if "failure" in self.given:
            has_times = current().features.supports_partial_indexes
            return [jobs.order_by("-finished_at", "-pk") if has_times else jobs.order_by("-pk")]
        if "limit" in self.given:
            return [jobs.order_by("stage", *CLAIM_ORDER)]
        if self.given.keys() & INDEXED or state in RETRIABLE:
            return [jobs.order_by(search.NEWEST_FIRST)]
        if state == "done":
            return [jobs.exclude(finished_at=None).order_by("-finished_at", "-pk")]
        if state == "scheduled":
            # A workflow that waits for a signal or for its children has no time.
            timeless = jobs.filter(wake_at=None).order_by(*CLAIM_ORDER)
            return [jobs.exclude(wake_at=None).order_by("wake_at"), timeless]
        return [jobs.order_by(*CLAIM_ORDER) if state else jobs.order_by("-pk")]


def _slice(parts: list[QuerySet[Job]], start: int, size: int) -> list[int]:
    """Ids from several querysets, as if they were one."""
    ids: list[int] = []
    for part in parts:
        found = list(part.values_list("pk", flat=True)[start : start + size - len(ids)])
        ids += found
        if len(ids) == size or part is parts[-1]:
            break
        start = 0 if found or not start else start - part.count()
    return ids
