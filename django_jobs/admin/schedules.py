"""The schedules: when they ran and will run, run now, pause and resume."""

from __future__ import annotations

from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext_lazy as _

from django_jobs.admin import actions
from django_jobs.admin.base import PageAdmin
from django_jobs.models import Schedule
from django_jobs.scheduler import controls, status

ACTIONS = {
    "run": ("run_schedule", controls.run_now, _("Started the schedule “%s”.")),
    "pause": ("pause_schedule", controls.pause, _("Paused the schedule “%s”.")),
    "resume": ("pause_schedule", controls.resume, _("Resumed the schedule “%s”.")),
}


class ScheduleAdmin(PageAdmin):
    view_permission = "view_schedule"

    def get(self, request: HttpRequest) -> HttpResponse:
        return self.render(request, "schedules.html", schedules=status.every_schedule())

    def post(self, request: HttpRequest) -> None:
        actions.on_named(request, Schedule, request.POST.get("schedule", ""), ACTIONS)
