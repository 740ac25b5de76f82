"""The jobs by name: a list of them, and for each its activity, options and latest jobs."""

from dataclasses import fields
from typing import Any

from django.contrib import messages
from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.translation import gettext_lazy as _

from django_jobs.admin import charts, display, search
from django_jobs.admin.base import PageAdmin, menu_entry
from django_jobs.admin.forms import describe, offered_jobs
from django_jobs.admin.search_terms import Query
from django_jobs.api import registry
from django_jobs.api.options import Options
from django_jobs.db import clock
from django_jobs.housekeeping import statistics
from django_jobs.utils.durations import spell

LATEST_SHOWN = 10
_ALWAYS_SHOWN = ("queue_name", "priority", "max_attempts", "timeout")
_DURATIONS = ("backoff", "timeout", "expires", "debounce", "once_per")

JobType = menu_entry("JobType", _("job type"), _("job types"))


class JobTypeAdmin(PageAdmin):
    def get(self, request: HttpRequest) -> HttpResponse:
        if name := request.GET.get("name", "").strip():
            return self._one(request, name)
        span = charts.span_of(request, default="day")
        points = statistics.by_name(span["span"])
        own = [d for d in registry.definitions.values() if not d.path.startswith("django_jobs.")]
        names = sorted({*points, *(definition.name for definition in own)})
        queues = {d.name: d.options.queue_name for d in registry.definitions.values()}
        types = [(name, queues.get(name), points.get(name)) for name in names]
        return self.render(request, "job_types.html", **span, types=types)

    def post(self, request: HttpRequest) -> None:
        raise BadRequest("This page has no such action.")

    def _one(self, request: HttpRequest, name: str) -> HttpResponse:
        if "\0" in name:
            messages.warning(request, _("No job has such a name."))
            return HttpResponseRedirect(request.path)
        span, viewer = charts.span_of(request), self.viewer(request)
        points = statistics.series(span["span"], name=name)
        totals = statistics.totals(span["span"], name=name)
        run_times, times = statistics.run_times(span["span"], name)
        jobs = self.jobs(request).filter(name=name)
        ids, reached = search.first(jobs, Query("", viewer), None, LATEST_SHOWN)
        definition = registry.definitions.get(name)
        minutes = (clock.now() - totals.start).total_seconds() / 60
        return self.render(
            request,
            "job_type.html",
            **span,
            title=name,
            name=name,
            signature=definition and describe(definition),
            options=definition and _options(definition.options),
            is_offered=name in offered_jobs(),
            totals=totals,
            per_minute=totals.runs / minutes,
            error_share=100 * totals.errors / (totals.done + totals.errors or 1),
            run_times=run_times,
            charts={
                **{figure: charts.chart(points, figure) for figure in ("runs", "errors")},
                **{figure: charts.chart(times, figure) for figure in ("median", "p95")},
            },
            rows=display.load(ids, viewer),
            has_more=reached is not None,
        )


def _options(options: Options) -> list[tuple[str, str]]:
    """The main options, and any other that differs from its default."""
    usual = Options(name=options.name)
    return [
        (field.name, _text(field.name, value))
        for field in fields(options)
        if (value := getattr(options, field.name)) != getattr(usual, field.name)
        or field.name in _ALWAYS_SHOWN
    ]


def _text(option: str, value: Any) -> str:
    if isinstance(value, tuple):
        return ", ".join(_text(option, each) for each in value)
    if option in _DURATIONS and value is not None:
        return spell(value)
    return value.__qualname__ if isinstance(value, type) else str(value)
