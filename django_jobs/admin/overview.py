"""The overview: problems, counts, activity, queues and workers."""

from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext_lazy as _

from django_jobs import monitoring
from django_jobs.admin import actions, charts, display
from django_jobs.admin.base import PageAdmin, menu_entry
from django_jobs.housekeeping import statistics
from django_jobs.models import PausedQueue, State
from django_jobs.store.queues import pause, resume

# For each worker, and in all.
RUNNING_SHOWN, MOST_RUNNING_SHOWN = 8, 80
QUEUE_ACTIONS = {
    "pause": ("pause_queue", pause, _("Paused the queue “%s”.")),
    "resume": ("pause_queue", resume, _("Resumed the queue “%s”.")),
}

Overview = menu_entry("Overview", _("overview"), _("overview"))


class OverviewAdmin(PageAdmin):
    def get(self, request: HttpRequest) -> HttpResponse:
        span, workers, counts = charts.span_of(request), monitoring.workers(), monitoring.counts()
        queues, points = monitoring.queues(workers), statistics.series(span["span"])
        running: dict[int | None, list[int]] = {}
        for pk, worker_id in self.jobs(request).filter(state="running").values_list("pk", "worker"):
            running.setdefault(worker_id, []).append(pk)
        each = min(RUNNING_SHOWN, MOST_RUNNING_SHOWN // (len(running) or 1) or 1)
        ids = [pk for held in running.values() for pk in sorted(held)[:each]]
        rows = display.load(ids, self.viewer(request))
        return self.render(
            request,
            "overview.html",
            **span,
            problems=monitoring.problems(workers, queues),
            counts=[(value, label, counts[value]) for value, label in State.choices],
            totals=statistics.totals(span["span"]),
            charts={name: charts.chart(points, name) for name in ("done", "errors", "wait_mean")},
            slowest=statistics.slowest(span["span"], limit=8),
            queues=queues,
            workers=[(w, [row for row in rows if row.job.worker_id == w.id]) for w in workers],
        )

    def post(self, request: HttpRequest) -> None:
        actions.on_named(request, PausedQueue, request.POST.get("queue", ""), QUEUE_ACTIONS)
