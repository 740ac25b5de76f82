"""The overview and the failure groups."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from django.apps.registry import Apps
from django.core.exceptions import BadRequest
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext_lazy as _

from django_jobs import monitoring
from django_jobs.admin import actions, display
from django_jobs.admin.base import PageAdmin
from django_jobs.admin.filters import as_drawn
from django_jobs.housekeeping import statistics
from django_jobs.models import Job, PausedQueue, State
from django_jobs.store.queues import pause, resume

SPANS = {"hour": _("Hour"), "day": _("Day"), "month": _("Month")}
RUNNING_SHOWN = 8
GROUPS_SHOWN = 200
QUEUE_ACTIONS = {
    "pause": ("pause_queue", pause, _("Paused the queue “%s”.")),
    "resume": ("pause_queue", resume, _("Resumed the queue “%s”.")),
}

# The admin's menu lists only models. In a registry of their own, these two need no migration.
_menu = Apps(())


class Overview(Job):
    class Meta:
        apps, app_label, proxy = _menu, "django_jobs", True
        verbose_name = verbose_name_plural = _("overview")


class Failure(Job):
    class Meta:
        apps, app_label, proxy = _menu, "django_jobs", True
        verbose_name, verbose_name_plural = _("failure"), _("failures")


class OverviewAdmin(PageAdmin):
    def get(self, request: HttpRequest) -> HttpResponse:
        span: Any = request.GET.get("span") if request.GET.get("span") in SPANS else "hour"
        everyone, counts = monitoring.workers(), monitoring.counts()
        queues, points = monitoring.queues(everyone), statistics.series(span)
        running: dict[int | None, list[int]] = {}
        for pk, worker_id in Job.objects.filter(state="running").values_list("pk", "worker"):
            running.setdefault(worker_id, []).append(pk)
        ids = [pk for held in running.values() for pk in sorted(held)[:RUNNING_SHOWN]]
        rows = display.load(ids, self.admin_site)
        return self.render(
            request,
            "overview.html",
            problems=monitoring.problems(everyone, queues),
            counts=[(value, label, counts[value]) for value, label in State.choices],
            failed=counts["failed"],
            span=span,
            spans=SPANS,
            time_format="M j" if span == "month" else "H:i",
            totals=statistics.totals(span),
            charts={name: _chart(points, name) for name in ("done", "failed", "wait_mean")},
            slowest=statistics.slowest(span, limit=8),
            queues=queues,
            workers=[(w, [row for row in rows if row.job.worker_id == w.id]) for w in everyone],
        )

    def post(self, request: HttpRequest) -> None:
        actions.on_named(request, PausedQueue, request.POST.get("queue", ""), QUEUE_ACTIONS)


class FailureAdmin(PageAdmin):
    def get(self, request: HttpRequest) -> HttpResponse:
        groups = monitoring.failures(GROUPS_SHOWN)
        latest = display.load([group.last_id for group in groups], self.admin_site)
        rows = {row.job.pk: row for row in latest}
        return self.render(
            request,
            "failures.html",
            groups=[(group, rows.get(group.last_id)) for group in groups],
            cut_short=len(groups) == GROUPS_SHOWN,
        )

    def post(self, request: HttpRequest) -> None:
        action = actions.requested(request, [actions.RETRY])
        # In the URL, where a browser leaves line breaks as they are.
        name, cause = request.GET.get("name", ""), request.GET.get("cause", "")
        if "\0" in name + cause:
            raise BadRequest("A name or a cause cannot contain NUL.")
        group: QuerySet[Job] = Job.objects.filter(state="failed", name=name, cause=cause)
        group = as_drawn(group, "failed", request.POST.get("drawn"))
        action.on_all(request, [group], f"{name}: {cause}")


def _chart(points: Sequence[statistics.Point], figure: str) -> dict[str, Any]:
    """Bars for a box that is 100 high, and 10 wide for each point."""
    values = [getattr(point, figure) for point in points]
    peak = max(values)
    # A single failure must neither fill the chart nor vanish beside a thousand.
    top = max(peak, 5) if isinstance(peak, int) else peak
    heights = [max(2, round(100 * value / top)) if value > 0 else 0 for value in values]
    bars = [
        {"x": 10 * index, "y": 100 - height, "height": height, "value": value, "at": point.start}
        for index, (point, value, height) in enumerate(zip(points, values, heights, strict=True))
    ]
    return {"bars": bars, "peak": peak, "width": 10 * len(bars), "middle": bars[len(bars) // 2]}
