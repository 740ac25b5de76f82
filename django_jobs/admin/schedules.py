"""The schedules: when they ran and will run, run now, pause and resume."""

from __future__ import annotations

from django.contrib import messages
from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext_lazy as _

from django_jobs.admin.base import PageAdmin, log, require
from django_jobs.models import Schedule
from django_jobs.scheduler import controls, status
from django_jobs.scheduler.declarations import UnknownScheduleError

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
        if (action := request.POST.get("action")) not in ACTIONS:
            raise BadRequest("This page has no such action.")
        (permission, perform, text), name = ACTIONS[action], request.POST.get("schedule", "")
        require(request, permission)
        try:
            changed = perform(name)
        except UnknownScheduleError as error:
            messages.error(request, str(error))
            return
        if changed is not False:
            log(request, Schedule, {name: text % name}, text % name)
        messages.success(request, text % name)
