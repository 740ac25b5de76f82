"""The schedules: how they stand, running and pausing them, and editing the stored ones."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from django.contrib import messages
from django.contrib.admin.models import ADDITION, CHANGE, DELETION
from django.contrib.admin.utils import unquote
from django.core.exceptions import ValidationError
from django.db.models import Q
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import reverse
from django.utils import dateformat
from django.utils.formats import number_format
from django.utils.translation import gettext_lazy as _

from django_jobs.admin import actions
from django_jobs.admin.base import PAGE_SIZE, PageAdmin, act_once, log, may
from django_jobs.admin.forms import ScheduleForm
from django_jobs.api.access import Viewer
from django_jobs.api.redaction import JobRedactor
from django_jobs.models import Job, Schedule
from django_jobs.scheduler import controls, status, storage, timing
from django_jobs.scheduler.forms import TimesForm
from django_jobs.utils.text import one_line

ACTIONS = {
    "run": ("run_schedule", controls.run_now, _("Started the schedule “%s”.")),
    "pause": ("pause_schedule", controls.pause, _("Paused the schedule “%s”.")),
    "resume": ("pause_schedule", controls.resume, _("Resumed the schedule “%s”.")),
}
_KINDS = {"total": _("All"), "late": _("Late"), "failed": _("Failed"), "paused": _("Paused")}


class ScheduleAdmin(PageAdmin):
    view_permission = "view_schedule"
    routes = ("changelist", "add", "change", "delete")

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self._may(request, "view") or self._may(request, "change")

    def has_add_permission(self, request: HttpRequest) -> bool:
        return self._may(request, "add")

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self._may(request, "change")

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self._may(request, "delete")

    def get(self, request: HttpRequest) -> HttpResponse:
        schedules = status.every_schedule()
        return self.render(
            request,
            "schedules.html",
            declared=[each for each in schedules if not each.builtin],
            housekeeping=[each for each in schedules if each.builtin],
            **_stored_page(request, self.viewer(request)),
        )

    def post(self, request: HttpRequest) -> None:
        actions.on_named(request, Schedule, request.POST.get("schedule", ""), ACTIONS)

    def add_view(
        self, request: HttpRequest, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        if not self.has_add_permission(request):
            return self.refuse(request, "add_schedule")
        return self._edit(request, None)

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        if not self.has_view_permission(request):
            return self.refuse(request, "view_schedule")
        if request.method == "POST" and not self.has_change_permission(request):
            return self.refuse(request, "change_schedule")
        row = _find(object_id)
        return self._edit(request, row) if row else self._not_stored(request, object_id)

    def delete_view(
        self, request: HttpRequest, object_id: str, extra_context: Any = None
    ) -> HttpResponse:
        if not self.has_delete_permission(request):
            return self.refuse(request, "delete_schedule")
        if request.method == "POST":
            return self._act_once(request, partial(self._delete, object_id=object_id))
        if (row := _find(object_id)) is None:
            return self._not_stored(request, object_id)
        (schedule,) = _statuses([row], self.viewer(request))
        return self.render(request, "schedule_delete.html", schedule=schedule)

    def _may(self, request: HttpRequest, action: str) -> bool:
        return self.admin_site.is_registered(Job) and may(request, f"{action}_schedule")

    def _act_once(self, request: HttpRequest, act: Callable[..., HttpResponse]) -> HttpResponse:
        """A form that is sent twice leads where it did the first time."""
        response = act_once(request, act)
        is_done = isinstance(response, HttpResponseRedirect)
        return HttpResponseRedirect(self._back(request)) if is_done else response

    def _edit(self, request: HttpRequest, row: Schedule | None) -> HttpResponse:
        if request.method == "POST":
            return self._act_once(request, partial(self._save, row=row))
        if "when" in request.GET:
            # The form's script asks for the next times as they are typed.
            context = _next_times(TimesForm(request.GET))
            return self.render(request, "schedule_times.html", **context)
        return self._form_page(request, ScheduleForm(viewer=self.viewer(request), row=row))

    def _save(self, request: HttpRequest, row: Schedule | None) -> HttpResponse:
        form = ScheduleForm(request.POST, viewer=self.viewer(request), row=row)
        if "preview" in request.POST or not form.is_valid():
            return self._form_page(request, form)
        try:
            saved = form.save()
        except ValidationError as error:
            form.add_error(None, error)
            return self._form_page(request, form)
        report = _("Changed the schedule “%s”.") if row else _("Added the schedule “%s”.")
        return self._done(request, saved.name, report, CHANGE if row else ADDITION)

    def _delete(self, request: HttpRequest, object_id: str) -> HttpResponse:
        if (row := _find(object_id)) is None:
            return self._not_stored(request, object_id)
        row.delete()
        return self._done(request, row.name, _("Deleted the schedule “%s”."), DELETION)

    def _form_page(self, request: HttpRequest, form: ScheduleForm) -> HttpResponse:
        row = form.row
        may_save = row is None or self.has_change_permission(request)
        for field in form.fields.values():
            field.disabled = not may_save
        return self.render(
            request,
            "schedule_form.html",
            title=row.name if row else _("Add schedule"),
            form=form,
            may_save=may_save,
            schedule=row and _statuses([row], self.viewer(request))[0],
            zones=timing.zone_names().values(),
            **_next_times(TimesForm(form.data if form.is_bound else form.initial)),
        )

    def _done(self, request: HttpRequest, name: str, report: Any, flag: int) -> HttpResponse:
        log(request, Schedule, {name: name}, report % name, flag)
        messages.success(request, report % name)
        return HttpResponseRedirect(self._back(request))

    def _not_stored(self, request: HttpRequest, object_id: str) -> HttpResponse:
        name = one_line(unquote(object_id), 200)
        if any(each.name == name for each in status.every_schedule()):
            messages.info(request, _("The schedule “%s” is set in the code.") % name)
        else:
            messages.warning(request, _("There is no stored schedule “%s”.") % name)
        return HttpResponseRedirect(self._back(request))

    def _back(self, request: HttpRequest) -> str:
        if self.has_view_permission(request):
            return self.url("schedule_changelist")
        return reverse("admin:index", current_app=self.admin_site.name)


def _find(object_id: str) -> Schedule | None:
    """By its name, as the admin's history has it, or by its id, as a foreign key does."""
    key, rows = one_line(unquote(object_id)), storage.stored()
    row = rows.filter(name=key).first()
    return row or (rows.filter(pk=key).first() if key.isdecimal() and len(key) < 19 else None)


def _statuses(rows: list[Schedule], viewer: Viewer) -> list[status.ScheduleStatus]:
    """Of stored schedules. A run's error may quote a record that the viewer may not see."""
    shown = []
    for row, each in zip(rows, status.of_stored(rows), strict=True):
        if each.error:
            error = JobRedactor(row.job_name, row.payload or "", viewer.may_view).text(each.error)
            each = replace(each, error=error, problem=each.problem.replace(each.error, error))
        shown.append(each)
    return shown


def _stored_page(request: HttpRequest, viewer: Viewer) -> dict[str, Any]:
    """One page of the stored schedules, by name."""
    search, after = (one_line(request.GET.get(key, ""), 200) for key in ("q", "after"))
    kind = asked if (asked := request.GET.get("kind", "")) in _KINDS else "total"
    found = status.stored_by_kind()[kind].filter(name__gt=after).order_by("name")
    if search:
        found = found.filter(Q(name__contains=search) | Q(job_name__icontains=search))
    rows, counts = list(found[: PAGE_SIZE + 1]), status.stored_summary()._asdict()
    return {
        "stored": _statuses(rows[:PAGE_SIZE], viewer),
        "stored_count": counts["total"],
        "kinds": [
            (name, label, number_format(counts[name], force_grouping=True))
            for name, label in _KINDS.items()
            if counts[name] or name == kind
        ],
        "kind": kind,
        "search": search,
        "after": after,
        "next_after": rows[PAGE_SIZE - 1].name if len(rows) > PAGE_SIZE else "",
    }


def _next_times(form: TimesForm) -> dict[str, Any]:
    errors = [text for texts in form.errors.values() for text in texts]
    times = form.next_times()
    pattern = "D j M Y, H:i:s T" if any(each.second for each in times) else "D j M Y, H:i T"
    return {
        "next_times": [dateformat.format(moment, pattern) for moment in times],
        "times_error": errors[0] if errors and form.data.get("when") else "",
    }
